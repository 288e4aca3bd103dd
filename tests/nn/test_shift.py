import math
from fractions import Fraction

import numpy as np
import pytest
import torch

from signbit import SignbitError
from signbit.nn import ShiftBatchNorm1d, ShiftBatchNorm2d, ap2


@np.vectorize
def nearest_power(x):
    fraction, exponent = math.frexp(x)
    return x and math.copysign(2.0 ** (exponent - (2 * Fraction(fraction) ** 2 < 1)), x)


def test_ap2_on_the_papers_examples():
    x = torch.tensor([0.75, 1.4, 1.42, 3, 6, -0.3, 0, math.inf, -math.inf])
    assert ap2(x).tolist() == [1, 1, 2, 4, 8, -0.25, 0, math.inf, -math.inf]
    assert ap2(torch.tensor(math.nan)).isnan()


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
def test_ap2_is_exact_at_boundaries_and_for_denormals(dtype):
    info = torch.finfo(dtype)
    exponents = torch.arange(math.log2(info.tiny) + math.log2(info.eps), math.log2(info.max) - 2)
    edges = (2 ** exponents.double() * math.sqrt(2)).to(dtype)
    x = torch.cat([edges, edges.nextafter(edges * 2), edges.nextafter(edges * 0), edges * 0.8])
    x = torch.cat([x, -x])
    assert ap2(x).tolist() == nearest_power(x.double().numpy()).tolist()


@pytest.mark.parametrize(
    "kind, shape",
    [(ShiftBatchNorm1d, (9, 4)), (ShiftBatchNorm1d, (3, 4, 5)), (ShiftBatchNorm2d, (3, 4, 2, 5))],
)
def test_shift_batch_norm_equals_its_formulas(kind, shape):
    random = np.random.default_rng(0)
    x, g = random.normal(2, 5, shape), random.normal(size=shape)
    x[:, 3] = 7  # no variance
    gamma, beta = np.array([0.7, -3.0, 0.0, 1e-40]), random.normal(size=4)
    norm = kind(4, dtype=torch.float64)
    norm.weight.data, norm.bias.data = torch.tensor(gamma), torch.tensor(beta)
    tensor = torch.tensor(x, requires_grad=True)
    y = norm(tensor)
    y.backward(torch.tensor(g))

    def rows(array):
        return np.moveaxis(
            array.detach().numpy() if torch.is_tensor(array) else array, 1, -1
        ).reshape(-1, 4)

    x, g = rows(x), rows(g)
    c = x - x.mean(0)
    p = nearest_power(c)
    r0 = 1 / np.sqrt((c * p).mean(0) + 1e-5)
    r, G = nearest_power(r0), nearest_power(gamma)
    run_mu, run_r = x.mean(0) / 8, 1 + (r0 - 1) / 8
    for ours, expected in [
        (rows(y), G * r * c + beta),
        (rows(tensor.grad), G * r * (g - g.mean(0) - p * r**2 * (p * g).mean(0))),
        (norm.weight.grad, (g * p * r).sum(0)),
        (norm.bias.grad, g.sum(0)),
        (norm.running_mean, run_mu),
        (norm.running_inv_std, run_r),
        (rows(norm.eval()(tensor)), G * nearest_power(run_r) * (x - run_mu) + beta),
    ]:
        np.testing.assert_allclose(ours, expected, rtol=1e-10)


def test_it_takes_torchs_options():
    x = torch.tensor([[1.0], [5.0]])
    bare = ShiftBatchNorm1d(1, affine=False, track_running_stats=False).eval()
    assert isinstance(bare, torch.nn.BatchNorm1d) and bare(x).tolist() == [[-1], [1]]
    averaging = ShiftBatchNorm1d(1, momentum=None)
    averaging(x), averaging(x + 2)
    assert averaging.running_mean.item() == 4
    averaging.reset_running_stats()
    assert [buffer.item() for buffer in averaging.buffers()] == [0, 0, 1]


def test_one_value_a_channel_is_refused_in_training():
    with pytest.raises(SignbitError, match="more than one value"):
        ShiftBatchNorm1d(3)(torch.ones(1, 3))
