"""Seeded random torch networks, with batch norms that put each channel's sign on a knife edge."""

import random

import numpy as np
import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from signbit import nn as bnn


class Apply(nn.Module):
    """A custom `forward`, given the module itself and the input."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, x):
        return self.function(self, x)


def pixels(shape, batch=16, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (batch, *shape), dtype=np.uint8)


def scores(net, x):
    with torch.no_grad():
        return net.eval()(torch.as_tensor(x).float()).numpy()


def unsettle(net, x, seed=0):
    """Give `net` what training would: statistics, slopes and offsets of either sign.

    Each norm maps a value that `x` really produces to within rounding of zero, where a threshold
    from algebra would often be wrong.
    """
    torch.manual_seed(seed)

    def calibrate(norm, inputs):
        seen = inputs[0].transpose(0, 1).flatten(1)
        edge, spread = seen[:, torch.randint(seen.shape[1], ())], seen.std(1) + 0.1
        norm.running_mean.copy_(seen.mean(1) + 0.1 * spread * torch.randn_like(spread))
        if norm.running_var is None:
            norm.running_inv_std.copy_(1 / spread)
        else:
            norm.running_var.copy_(spread**2)
        if norm.affine:
            norm.weight.normal_().mul_(torch.rand_like(spread) > 0.05)
            is_shift = norm.running_var is None
            scale = (
                norm.evaluation_scale() if is_shift else norm.weight / (spread**2 + norm.eps).sqrt()
            )
            norm.bias.copy_((norm.running_mean - edge) * scale)

    norms = [module for module in net.modules() if isinstance(module, _BatchNorm)]
    hooks = [norm.register_forward_pre_hook(calibrate) for norm in norms]
    for module in net.modules():
        if isinstance(module, nn.PReLU):
            module.weight.data.normal_()
        if isinstance(module, bnn.Sign) and module.offset is not None:
            module.offset.data.normal_(0, 0.3).mul_(torch.rand_like(module.offset) > 0.3)
    scores(net, x)
    for hook in hooks:
        hook.remove()
    return net


def random_binary_network(seed):
    """A network whose sums are all whole and whose scores are bare sums, and its input's shape."""
    torch.manual_seed(seed)
    pick = random.Random(seed).choice
    axes = pick([1, 2, 2])
    shape = (pick([1, 2, 3]), *[pick([7, 8, 11]) for _ in range(axes)])
    conv, max_pool, *norms = {
        1: (bnn.BinaryConv1d, nn.MaxPool1d, nn.BatchNorm1d, bnn.ShiftBatchNorm1d),
        2: (bnn.BinaryConv2d, nn.MaxPool2d, nn.BatchNorm2d, bnn.ShiftBatchNorm2d),
    }[axes]
    scaling = pick([lambda _, x: 2 * x - 255, lambda _, x: (x - 128) / 128, lambda _, x: x])
    net = nn.Sequential(Apply(scaling))

    def output_shape():
        return scores(net, pixels(shape, 2)).shape[1:]

    def options(is_first=False):
        sign = bnn.Sign(pick([False, True]), pick([None, None, output_shape()[0]]))
        return {
            "binarize_input": not is_first and sign,
            "bias": pick([False, False, True]),
            "channel_scale": pick([False, False, True]),
        }

    def branch(channels, filters):
        return nn.Sequential(conv(channels, filters, 3, padding=1, **options()), norms[0](filters))

    for depth in range(pick([1, 2, 3])):
        channels, filters = output_shape()[0], pick([1, 3, 8, 12, 33])
        size, dilation = pick([(1, 1), (3, 1), (3, 2), (2, 1)])
        geometry = pick([{"padding": "same"}, {"padding": dilation, "stride": pick([1, 2])}])
        net.append(
            conv(
                channels,
                filters,
                size,
                dilation=dilation,
                groups=pick([1, np.gcd(channels, filters).item()]),
                padding_value=pick([0, 1, -1]) if depth else 0,
                **geometry,
                **options(is_first=not depth),
            )
        )
        norm = pick(norms)(filters)
        pool = pick([max_pool(2, ceil_mode=True), max_pool(3, 2, 1)])
        tails = [[], [pool], [norm], [pool, norm], [norm, pool], [norm, nn.Hardtanh(), pool]]
        tails += [[nn.PReLU(filters), norm], [norm, nn.PReLU(filters)], [nn.ReLU(True), norm]]
        tails += [[norm, pool, norms[0](filters)], [norm, nn.LeakyReLU(), nn.Dropout()]]
        net.extend(pick(tails))
        if pick([False, False, False, True]):
            left, right = branch(filters, 5), branch(filters, 3)
            joined = Apply(lambda m, x: torch.cat([m.a(x), x, m.b(x)], 1), a=left, b=right)
            net.extend([joined, norms[0](filters + 8)])
    net.append(pick([nn.Flatten(), Apply(lambda _, x: x.view(x.size(0), -1))]))
    features = output_shape()[0]
    net.extend(pick([[], [], [nn.BatchNorm1d(features)]]))
    net.extend([bnn.BinaryLinear(features, 17, **options()), nn.BatchNorm1d(17)])
    net.append(bnn.BinaryLinear(17, 6))
    return unsettle(net, pixels(shape, seed=seed), seed), shape
