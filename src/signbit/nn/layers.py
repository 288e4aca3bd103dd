"""What the binary layers share: their signs, their latent weights and their way to kernels."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from signbit.errors import require
from signbit.graph.grid import BIT, Grid
from signbit.graph.tensor import Window
from signbit.nn.backend import Backend, Product, Rounding, can_bypass, dropout_gain
from signbit.nn.fusion import backend_of, is_vector, window_of
from signbit.nn.latent import initial_reach, is_latent
from signbit.nn.signs import ApproxSign, Sign, sign

# What a back end is to round, how, and the scale and the shift that come first.
Described = tuple[Tensor, Rounding | None, Tensor | None, Tensor | None]

_KNOWN_SURROGATES = Sign.surrogate, ApproxSign.surrogate


class BinaryLayer(torch.nn.Module):
    """What the binary layers share: `product(sign(x), sign(weight)) * scale + bias`.

    Each has its torch twin's arguments, with no bias by default, and these:

    - `binarize_input`, `binarize_weight`: True, False or a `Sign`. They become `input_sign` and
      `weight_sign`, which are None for a real operand. A first layer has a real input.
    - `input_dropout`: the share of inputs set to 0 in training, after their sign.
    - `channel_scale`: multiply each output channel by the mean magnitude of its latent weights
      (XNOR-Net, Rastegari et al. 2016).

    Sums of whole numbers are exact. They are float32 or wider, under autocast too.
    """

    weight: Tensor
    bias: Any  # None or a parameter; torch's layers disagree on the annotation
    weight_grid: Grid = BIT  # unless its weights are real
    groups: int = 1
    padding_value: int = 0

    def _configure(
        self,
        binarize_input: bool | Sign,
        binarize_weight: bool | Sign,
        input_dropout: float,
        channel_scale: bool,
    ) -> None:
        require(0 <= input_dropout < 1, f"input_dropout must be in [0, 1), not {input_dropout}.")
        self.input_sign = _as_sign(binarize_input, "binarize_input")
        self.weight_sign = _as_sign(binarize_weight, "binarize_weight")
        self.input_dropout = input_dropout
        self.channel_scale = channel_scale
        self.to(self.weight.device, self.weight.dtype)
        if self.weight_sign is not None:
            self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw latent weights uniformly within `initial_reach`, and real ones as torch does."""
        super().reset_parameters()  # type: ignore[misc]
        if is_latent(self.weight):
            torch.nn.init.uniform_(self.weight, -self.initial_reach, self.initial_reach)

    @property
    def initial_reach(self) -> float:
        """A stochastic sign takes a weight as a probability, and so needs the whole range."""
        is_stochastic = self.weight_sign is not None and self.weight_sign.stochastic
        return 1.0 if is_stochastic else initial_reach(self.weight)

    @property
    def window(self) -> Window:
        """The layer's geometry as a 2-D convolution, with its padding spelt out."""
        return window_of(self)

    def has_whole_weights(self) -> bool:
        """Whether the product's weights are whole numbers."""
        return self.weight_sign is not None and self.weight_sign.gives_bits

    def has_whole_input(self) -> bool:
        """Whether the product's input is whole numbers, whatever the layer is given."""
        return self.input_sign is not None and self.input_sign.gives_bits

    def is_scaled(self) -> bool:
        """Whether anything multiplies the sums."""
        return self.channel_scale

    def evaluation_weight(self) -> Tensor:
        """The weights that evaluation multiplies by: +1 and -1, unless the layer has real ones."""
        weight, weight_sign = self.weight.detach(), self.weight_sign
        return weight if weight_sign is None else sign(weight_sign.shifted(weight))

    def scale(self) -> Tensor | None:
        """What multiplies each channel's sum, before the bias is added, if anything does."""
        if not self.channel_scale:
            return None
        # `abs` has no gradient at 0, which would leave an all-zero filter dead for good.
        return self.by_filter(self.weight * sign(self.weight)).flatten(1).mean(1)

    def by_filter(self, weight: Tensor) -> Tensor:
        """Weights with a row for each output channel. Doing this twice undoes it."""
        return weight

    def forward(self, input: Tensor) -> Tensor:
        """The layer's output, from the device's kernels where they cover it."""
        sums = self._sums(input)
        along_channels = (-1, *[1] * (self.weight.dim() - 2))
        if (scale := self.scale()) is not None:
            sums = sums * scale.view(along_channels)
        return sums if self.bias is None else sums + self.bias.view(along_channels)

    def backend(self, x: Tensor) -> Backend | None:
        """The back end that this call should be described to, if any."""
        backend, input_sign, weight_sign = backend_of(self, x), self.input_sign, self.weight_sign
        is_offered = (
            backend is not None
            and (input_sign is None or can_bypass(input_sign, Sign))
            and (backend.fuses_all if weight_sign is None else can_bypass(weight_sign, Sign))
        )
        return backend if is_offered else None

    def product(self, x: Tensor, backend: Backend) -> Product:
        """The sums, as simply as the back end needs them. Call it once for a batch."""
        return self._product_of(self._described_input(x, backend.fuses_all), backend)

    def _product_of(self, input: Described, backend: Backend) -> Product:
        x, input_rounding, scale, shift = input
        weight, weight_rounding = self._described_weight(backend.fuses_all)
        dropout = self.input_dropout if self.training else 0.0
        geometry = self.window, self.groups, self.padding_value
        return Product(x, weight, input_rounding, weight_rounding, *geometry, dropout, scale, shift)

    def _described_input(self, x: Tensor, fuses: bool) -> Described:
        if (sign := self.input_sign) is None:
            return x, None, None, None
        offset = sign.offset
        is_common = offset is None or is_vector(offset, x, 1, x.shape[1])
        if fuses and is_common and _surrogate(sign) in _KNOWN_SURROGATES:
            return x, _rounding(sign, fuses), None, offset
        return *_simplified(x, sign, fuses), None, None

    def _described_weight(self, fuses: bool) -> tuple[Tensor, Rounding | None]:
        sign = self.weight_sign
        return (self.weight, None) if sign is None else _simplified(self.weight, sign, fuses)

    def _sums(self, x: Tensor) -> Tensor:
        backend = self.backend(x)
        return backend.product(self.product(x, backend)) if backend else self._plain_sums(x)

    def _multiply(self, x: Tensor, weight: Tensor) -> Tensor:
        raise NotImplementedError

    def _operands(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = x if self.input_sign is None else self.input_sign(x)
        return x, self.weight if self.weight_sign is None else self.weight_sign(self.weight)

    def _plain_sums(self, x: Tensor) -> Tensor:
        x, weight = self._operands(x)
        dropout = self.input_dropout if self.training else 0.0
        if dropout:
            x = x * (torch.rand_like(x, dtype=torch.float32) >= dropout)
        # bfloat16 cannot hold a sum of 257, nor float16 one of 2049.
        wide = torch.float64 if weight.dtype == torch.float64 else torch.float32
        with torch.autocast("cpu" if x.is_meta else x.device.type, enabled=False):
            sums = self._multiply(x.to(wide), weight.to(wide))
        return sums * dropout_gain(dropout) if dropout else sums

    def extra_repr(self) -> str:
        """The torch twin's settings, and those of ours that are in use."""
        extras = ("padding_value", "input_dropout", "channel_scale")
        chosen = [f"{name}={getattr(self, name)}" for name in extras if getattr(self, name)]
        return ", ".join([super().extra_repr(), *chosen])

    # Copying, moving and loading each may make a new parameter, which has lost its mark.

    def _mark_latent(self) -> None:
        if (weight := self._parameters.get("weight")) is not None:
            weight.is_latent = self._modules.get("weight_sign") is not None  # type: ignore[attr-defined]

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in ("weight", "weight_sign"):
            self._mark_latent()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._mark_latent()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        self._mark_latent()
        return self

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self._mark_latent()


def _as_sign(choice: bool | Sign, argument: str) -> Sign | None:
    if isinstance(choice, Sign):
        return choice
    require(isinstance(choice, bool), f"{argument} must be True, False or a Sign, not {choice!r}.")
    return Sign() if choice else None


def _surrogate(sign: Sign) -> object:
    return getattr(sign.surrogate, "__func__", None)


def _rounding(sign: Sign, fuses: bool) -> Rounding:
    rule: Any = "stochastic" if sign.stochastic and sign.training else "sign"
    return Rounding(rule, is_approx=fuses and _surrogate(sign) is ApproxSign.surrogate)


def _simplified(x: Tensor, sign: Sign, fuses: bool) -> tuple[Tensor, Rounding]:
    """Reduce any `Sign` to one with no offsets that the back end knows."""
    if _surrogate(sign) not in _KNOWN_SURROGATES:
        # On +1 and -1, a straight-through sign changes neither the values nor the gradient.
        return sign(x), Rounding("sign")
    x = sign.shifted(x)
    if _surrogate(sign) is ApproxSign.surrogate and not fuses:
        x = _ApproxGradient.apply(x, sign)
    return x, _rounding(sign, fuses)


class _ApproxGradient(torch.autograd.Function):
    """Turns a straight-through sign after it into an `ApproxSign`, which is 0 outside its mask."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, module: Sign) -> Tensor:
        ctx.save_for_backward(x)
        ctx.module = module
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (x,) = ctx.saved_tensors
        return gradient * ctx.module.surrogate(x), None
