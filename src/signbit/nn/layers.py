"""What the binary layers share: their signs, their latent weights and their way to kernels."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from signbit.errors import require
from signbit.graph.grid import BIT, Grid
from signbit.graph.tensor import Window
from signbit.nn.backend import Backend, Product, Rounding, backend_for, can_bypass
from signbit.nn.latent import initial_reach, is_latent
from signbit.nn.signs import ApproxSign, Sign, sign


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
        return Window()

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
        return (self.weight * sign(self.weight)).flatten(1).mean(1)

    def forward(self, input: Tensor) -> Tensor:
        """The layer's output, from the device's kernels where they would gain."""
        return self.output_for(self.quantized(input))

    def quantized(self, x: Tensor) -> Tensor:
        """`x` after any quantiser, which must see a batch only once. A sign comes later."""
        return x

    def output_for(self, x: Tensor) -> Tensor:
        """The layer's output for an input that is `quantized`."""
        sums = None
        if backend := self.backend(x, is_block=False):
            product = self.product(x)
            if (sums := backend.product(product)) is not None:
                sums = self.from_images(sums, x)
        if sums is None:
            sums = self._plain_sums(x)
        along_channels = (-1, *[1] * (self.weight.dim() - 2))
        if (scale := self.scale()) is not None:
            sums = sums * scale.view(along_channels)
        return sums if self.bias is None else sums + self.bias.view(along_channels)

    def backend(self, x: Tensor, is_block: bool) -> Backend | None:
        """The back end that this call should be described to, if any."""
        weight = self.weight
        backend = backend_for(x, weight)
        is_offered = (
            backend is not None
            and (self.training or backend.serves_evaluation)
            and backend.could_gain(x, weight, self.input_sign is not None, is_block)
            and self._fits_product(x)
        )
        return backend if is_offered else None

    def _fits_product(self, x: Tensor) -> bool:
        """Whether `product` can describe this call. Torch reports a wrong shape or type."""
        signs = [module for module in (self.input_sign, self.weight_sign) if module is not None]
        half = x.dtype in (torch.bfloat16, torch.float16)
        return (
            self.weight_sign is not None
            and all(can_bypass(module, Sign) for module in signs)
            and self.weight.dtype == torch.float32
            and (x.dtype == torch.float32 or (half and torch.is_autocast_enabled(x.device.type)))
            and x.numel() > 0
            and self._fits_shape(x)
        )

    def product(self, x: Tensor) -> Product:
        """The sums of a `quantized` input, described for a back end."""
        x, input_rounding = _rounding(x, self.input_sign)
        weight, weight_rounding = _rounding(self.weight, self.weight_sign)
        assert weight_rounding is not None
        return Product(
            self._to_images(x),
            self._to_images(weight),
            input_rounding,
            weight_rounding,
            self.input_dropout if self.training else 0.0,
            self.window,
            self.groups,
            self.padding_value,
        )

    def from_images(self, y: Tensor, x: Tensor) -> Tensor:
        """A back end's result, shaped as this layer's output for the input `x`."""
        raise NotImplementedError

    def _to_images(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _fits_shape(self, x: Tensor) -> bool:
        raise NotImplementedError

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
        return sums * (1 / (1 - dropout)) if dropout else sums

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


def _rounding(x: Tensor, module: Sign | None) -> tuple[Tensor, Rounding | None]:
    """Reduce any `Sign` to one that back ends know."""
    if module is None:
        return x, None
    surrogate = getattr(module.surrogate, "__func__", None)
    if surrogate not in (Sign.surrogate, ApproxSign.surrogate):
        # On +1 and -1, a straight-through sign changes neither the values nor the gradient.
        return module(x), "sign"
    x = module.shifted(x)
    if surrogate is ApproxSign.surrogate:
        x = _ApproxGradient.apply(x, module)
    return x, "stochastic" if module.stochastic and module.training else "sign"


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
        backend = None if torch.is_grad_enabled() else backend_for(gradient, x)
        fused = backend.approx_sign_gradient(gradient, x) if backend else None
        return gradient * ctx.module.surrogate(x) if fused is None else fused, None
