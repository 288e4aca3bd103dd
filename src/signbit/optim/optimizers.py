"""The optimisers' parameter groups and state. `rules.py` has their arithmetic."""

import operator
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from signbit.errors import require
from signbit.nn.backend import StepRule, Update, backend_for
from signbit.nn.latent import glorot_scale, is_latent
from signbit.nn.shift import ap2
from signbit.optim import rules

Group = dict[str, Any]

_ONE = torch.ones((), device="cpu")
_form = operator.attrgetter("dtype", "shape", "device")
_MOMENTS = {
    "adam": ("exp_avg", "exp_avg_sq"),
    "shift_adamax": ("exp_avg", "exp_inf"),
    "bop": ("exp_avg",),
    "muon": ("exp_avg",),
}
_RULE_OPTIONS = ("weight_decay", "threshold", "momentum")


class _LatentOptimizer(torch.optim.Optimizer):
    """Splits each group that does not say whether it is `latent` into its two kinds."""

    _latent_rule: ClassVar[Any]
    _real_rule: ClassVar[Any]

    def add_param_group(self, param_group: Group) -> None:
        own_lr = "lr" in param_group
        super().add_param_group(dict(param_group))
        group = self.param_groups.pop()
        marks = [group.get("latent", is_latent(parameter)) for parameter in group["params"]]
        for latent in sorted(set(marks), reverse=True) or [group.get("latent", False)]:
            part = group | {"latent": latent}
            for key in {"params", "param_names"} & part.keys():
                part[key] = [x for x, mark in zip(group[key], marks, strict=True) if mark == latent]
            if latent and not own_lr:
                part["lr"] = self._latent_lr(group)
            _check(part, self._describe(part).rule)
            self.param_groups.append(part)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load the state, onto whichever device the parameters are. A tensor rate is kept."""
        rates = [group["lr"] for group in self.param_groups]
        super().load_state_dict(state_dict)
        for group, rate in zip(self.param_groups, rates, strict=True):
            loaded = float(group["lr"])
            group["lr"] = rate.fill_(loaded) if isinstance(rate, Tensor) else loaded
        for parameter, state in self.state.items():
            for name in state.keys() - {"scale"}:
                # Kernels walk a parameter and its moments through memory side by side.
                like = state[name].to(parameter.device) if name == "step" else parameter
                state[name] = torch.empty_like(like).copy_(state[name])

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient, and clip latent weights to [-1, 1]."""
        loss = None if closure is None else torch.enable_grad()(closure)()
        for group in self.param_groups:
            step = self._describe(group)
            updates = [self._update(p, group, step) for p in group["params"] if p.grad is not None]
            if updates:
                _require_live_rate(group, updates[0].parameter)
                _count_step([update.count for update in updates])
                _apply(step, updates)
        return loss

    def _describe(self, group: Group) -> StepRule:
        rule = self._latent_rule if group["latent"] else self._real_rule
        clip = group["latent"] and rule != "bop"  # whose weights are only ever +1 or -1
        own = {name: group[name] for name in _RULE_OPTIONS if name in self.defaults}
        return StepRule(rule, group["lr"], clip, group["betas"], group["eps"], **own)

    def _latent_lr(self, group: Group) -> float | Tensor:
        return group["lr"]

    def _update(self, parameter: Tensor, group: Group, step: StepRule) -> Update:
        gradient, state = parameter.grad, self.state[parameter]
        assert gradient is not None
        require(not gradient.is_sparse, "sparse gradients need an optimiser of torch's.")
        if not state:
            state["step"] = torch.zeros((), dtype=torch.float32, device=parameter.device)
            state.update({name: torch.zeros_like(parameter) for name in _MOMENTS[step.rule]})
        scale = group.get("scale", 1.0) if group["latent"] else 1.0
        if scale == "auto":
            if "scale" not in state:
                state["scale"] = glorot_scale(parameter) if _fills_range(parameter) else 1.0
            scale = state["scale"]
        elif isinstance(scale, str):
            glorot = glorot_scale(parameter)
            scale = glorot if scale == "glorot" else ap2(torch.tensor(glorot, device="cpu")).item()
        moments = tuple(map(state.__getitem__, _MOMENTS[step.rule]))
        return Update(parameter, gradient, moments, state["step"], scale)


class Adam(_LatentOptimizer):
    """Adam, which scales the steps of latent weights and clips them to [-1, 1].

    >>> optimizer = signbit.optim.Adam(net.parameters(), lr=1e-3)

    `scale` is "glorot" for `glorot_scale`, "glorot-ap2" for the nearest power of two, or a number.
    "auto" is "glorot" for a layer whose weights fill [-1, 1] at its first step, and otherwise 1.
    `weight_decay` is decoupled, as in AdamW. Latent weights get groups of their own, marked
    `"latent": True`; a group that comes with that key is taken at its word.
    """

    _latent_rule = _real_rule = "adam"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        *,
        scale: str | float = "auto",
    ) -> None:
        super().__init__(
            params,
            {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "scale": scale},
        )


class Muon(_LatentOptimizer):
    """Steps each layer's latent weights equally far in every direction (Jordan et al. 2024).

        m = momentum * m + (1 - momentum) * g
        w -= lr * scale * orthogonalised(momentum * m + (1 - momentum) * g)

    The orthogonalised matrix is as large as Adam's usual step, so groups and `scale` are as in
    `Adam`. Every other parameter takes Adam's step.
    """

    _latent_rule, _real_rule = "muon", "adam"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        *,
        momentum: float = 0.7,
        scale: str | float = "auto",
    ) -> None:
        require(0 <= momentum < 1, f"momentum must be from 0 to below 1, not {momentum}.")
        own = {"momentum": momentum, "scale": scale}
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, **own})


class ShiftAdaMax(_LatentOptimizer):
    """AdaMax in which products are shifts (Courbariaux et al. 2016). Groups are as in `Adam`.

    m = b1 * m + (1 - b1) * g;  u = max(b2 * u, abs(g))
    w -= AP2(lr / (1 - b1^t)) * scale * m / AP2(u + eps)
    """

    _latent_rule = _real_rule = "shift_adamax"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2**-10,
        betas: tuple[float, float] = (1 - 2**-3, 1 - 2**-10),
        eps: float = 2**-27,
        *,
        scale: str | float = "auto",
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "scale": scale})


class Bop(_LatentOptimizer):
    """Flips binary weights, and keeps no latent ones (Helwegen et al. 2019).

        m = (1 - adaptivity) * m + adaptivity * g;  flip w where w * m > threshold

    Every other parameter takes Adam's step at `lr`. A latent group holds the adaptivity as its
    "lr", so a scheduler scales both.
    """

    _latent_rule, _real_rule = "bop", "adam"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        *,
        adaptivity: float = 1e-4,
        threshold: float = 1e-8,
    ) -> None:
        require(0 <= adaptivity <= 1, f"adaptivity must be within 0 and 1, not {adaptivity}.")
        own = {"adaptivity": adaptivity, "threshold": threshold}
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, **own})

    def _latent_lr(self, group: Group) -> float | Tensor:
        lr, adaptivity = group["lr"], group["adaptivity"]
        return torch.full_like(lr, adaptivity) if isinstance(lr, Tensor) else adaptivity


def _fills_range(weight: Tensor) -> bool:
    """Such weights have a mean magnitude near a half. A float layer's are smaller, or pass 1."""
    magnitudes = weight.abs()
    return not weight.is_meta and bool(magnitudes.mean() > 0.25 and magnitudes.max() <= 1)


def _count_step(counts: list[Tensor]) -> None:
    if counts[0].is_cpu:  # where a number would be made a tensor anew for each
        torch._foreach_add_(counts, _ONE, alpha=1)
    else:
        torch._foreach_add_(counts, 1)


def _apply(step: StepRule, updates: list[Update]) -> None:
    fused: dict[torch.device, list[Update]] = {}
    plain = []
    for update in updates:
        if step.rule != "muon" and _suits_kernels(update):  # whose work is torch's matrix products
            fused.setdefault(update.parameter.device, []).append(update)
        else:
            plain.append(update)
    for together in fused.values():
        parameters = [update.parameter for update in together]
        if (backend := backend_for(*parameters)) and backend.step(step, together):
            torch.autograd.graph.increment_version(parameters)
        else:
            plain += together
    for update in plain:
        getattr(rules, step.rule)(step, update)
        if step.clip:
            update.parameter.clamp_(-1, 1)


def _suits_kernels(update: Update) -> bool:
    # The moments stay as they were if a parameter's `data` is resized or moved.
    tensors = (update.parameter, update.gradient, *update.moments)
    return (
        len(set(map(_form, tensors))) == 1
        and update.parameter.dtype == torch.float32
        and (
            all(map(Tensor.is_contiguous, tensors))
            or all(tensor.is_contiguous(memory_format=torch.channels_last) for tensor in tensors)
        )
    )


def _check(group: Group, rule: str) -> None:
    for name in sorted({"lr", "eps", "weight_decay", "threshold"} & group.keys()):
        require(group[name] >= 0, f"{name} must be 0 or more, not {group[name]}.")
    beta1, beta2 = group["betas"]
    require(  # AdaMax may keep its maximum for ever, as the authors' program does
        0 <= beta1 < 1 and (0 <= beta2 < 1 or (beta2 == 1 and rule == "shift_adamax")),
        f"betas must be from 0 to below 1, not {group['betas']}.",
    )
    scale = group.get("scale", 1.0)
    require(
        scale in ("auto", "glorot", "glorot-ap2") if isinstance(scale, str) else scale > 0,
        f"scale must be 'auto', 'glorot', 'glorot-ap2' or a positive number, not {scale!r}.",
    )


def _require_live_rate(group: Group, parameter: Tensor) -> None:
    scheduled_on_host = "initial_lr" in group and not getattr(group["lr"], "is_cuda", False)
    require(
        not (scheduled_on_host and parameter.is_cuda and torch.cuda.is_current_stream_capturing()),
        "a CUDA graph would replay the present learning rate and ignore the scheduler. "
        "Give the optimiser lr=torch.tensor(rate, device='cuda').",
    )
