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

WEIGHTS = torch.randn(8, 3, 5, 4, generator=torch.Generator().manual_seed(0))


def shuffled(x, groups):
    batch, _, height, width = x.shape
    return x.view(batch, groups, -1, height, width).transpose(1, 2).reshape(x.shape)


def transposed(rows, columns, *geometry):
    return lambda x: F.conv_transpose2d(x, WEIGHTS[:, :, :rows, :columns], None, *geometry)


NORMS = {
    "l2": lambda x: F.normalize(x) + F.normalize(x, 1, 3),
    "l2 of features": lambda x: (y := x.flatten(1)) / y.norm(dim=1, keepdim=True),
    "vector norm": lambda x: (
        torch.linalg.vector_norm(x, dim=(1, 2)) + torch.linalg.norm(x[:, 0], dim=1)
    ),
    "rms": lambda x: F.rms_norm(x.permute(0, 2, 3, 1), (8,), torch.arange(8.0), 1e-5),
    "rms by hand": lambda x: x * torch.rsqrt(x.pow(2).mean(1, keepdim=True) + 1e-6),
    "spatial attention": lambda x: torch.cat([x.mean(1, True), x.max(1, True)[0]], 1),
    "expanded gate": lambda x: x * x.mean((2, 3), True).expand_as(x),
    "outer product": lambda x: x.mean((2, 3), True) * x.mean(1, True),
}

MOVES = {
    "channels": lambda x: x[:, 1:6] + x[:, 3:] + x.narrow(1, 2, 5),
    "crop": lambda x: x[:, :, 1:-1, 2::2],
    "crop by padding": lambda x: F.pad(x, (-1, 2, 1, -2)),
    "one place": lambda x: x[:, 2, :, None, -1],
    "listed": lambda x: x[:, [7, 0, 0, 3]],
    "flip and roll": lambda x: x.flip(3).roll(2, 1),
    "split": lambda x: torch.cat(x.split([3, 1, 4], 1)[::-1], 1),
    "chunk": lambda x: torch.mul(*x.chunk(2, 1)),
    "repeat": lambda x: x.repeat(1, 2, 1, 3),
    "shuffle": lambda x: shuffled(x, 2),
    "slice of channels last": lambda x: x.permute(0, 2, 3, 1)[..., 1:, :3],
    "nearest": lambda x: F.interpolate(x, scale_factor=2),
    "nearest to a size": lambda x: F.interpolate(x, (9, 5)),
    "bilinear": lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
    "bilinear corners": lambda x: F.interpolate(x, (4, 11), mode="bilinear", align_corners=True),
    "bilinear by a fraction": lambda x: F.interpolate(x, scale_factor=1.7, mode="bilinear"),
    "linear": lambda x: F.interpolate(x.flatten(2), 50, mode="linear"),
    "pixel shuffle": lambda x: F.pixel_shuffle(x, 2),
    "pixel unshuffle": lambda x: F.pixel_unshuffle(x[..., 1:], 2),
    "reflect": lambda x: F.pad(x, (1, 2, 3, 0), "reflect"),
    "replicate": lambda x: F.pad(x, (1, 2, 3, 0), "replicate"),
    "circular": lambda x: F.pad(x, (1, 2, 3, 0), "circular"),
    "transposed 2x2": transposed(2, 2, 2),
    "transposed 4x4": transposed(4, 4, 2, 1),
    "transposed 3x3": transposed(3, 3, 2, 1, 1),
    "transposed with gaps": transposed(1, 2, (2, 3), 0, (1, 2)),
    "transposed, grouped and dilated": transposed(5, 3, (3, 2), (4, 0), 0, 2, 2),
    "transposed, stride 1": transposed(3, 4, 1, (3, 1)),
    "transposed series": lambda x: F.conv_transpose1d(x[:, :, 0], WEIGHTS[:, :, 0], None, 3, 1),
}

FUNCTIONS = POINTWISE | NORMS | MOVES
