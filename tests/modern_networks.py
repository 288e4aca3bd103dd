"""Torch code for the ops of modern networks, which both front ends must convert."""

import torch
import torch.nn.functional as F

SHAPE = (8, 6, 7)

POINTWISE = {
    "tanh": lambda x: torch.tanh(x * 3) + (x / 100).tanh(),
    "silu": lambda x: F.silu(x),
    "hard swish": lambda x: F.hardswish(x * 3) + F.hardsigmoid(x * 3),
    "abs": lambda x: x.abs() + abs(x - 1),
    "powers": lambda x: x**2 + x.square().add(1).rsqrt() + x.abs().sqrt() + x.pow(3),
    "quotients": lambda x: x / (x * x + 1) + 3 / (x.abs() + 1),
    "min and max": lambda x: torch.max(x, x * x) + torch.minimum(-x, x.amax((2, 3), True)),
    "limits": lambda x: (
        torch.min(x, torch.tensor(0.5)) + x.maximum(torch.arange(8.0).view(8, 1, 1))
    ),
    "least": lambda x: x.amin((2, 3)),
    "squeeze-excite": lambda x: x.mean((2, 3), keepdim=True).sigmoid() * x,
    "input scale": lambda x: x * x.abs().mean(1, keepdim=True),
    "row gate": lambda x: x - x.mean(3, keepdim=True) * x.mean((1, 2, 3), keepdim=True),
    "channels last": lambda x: (y := x.permute(0, 2, 3, 1)) * y.mean((1, 2), keepdim=True),
}

FUNCTIONS = POINTWISE
