import numpy as np
import pytest
import torch

from signbit import SignbitError
from signbit.nn import Quantize


def test_ranges_map_onto_bytes_and_a_constant_is_128():
    module = Quantize([0, -1, 5], [255, 1, 5])
    x = torch.tensor([[2.5, -1, 5], [-9, 1, 1e30], [300, 0.5, -7]])
    assert module(x).tolist() == [[2, 0, 128], [0, 255, 128], [255, 191, 128]]
    assert list(module.state_dict()) == ["scale", "offset"]


def test_one_range_serves_every_channel():
    assert Quantize(0, 1)(torch.tensor([[[0.0], [0.2], [1.0]]])).flatten().tolist() == [0, 51, 255]


def test_fitting_takes_each_channels_range():
    x = np.random.default_rng(0).normal([[0], [1e4]], [[1e-3], [50]], (20, 2, 9)).astype(np.float32)
    y = Quantize.fit(x)(torch.from_numpy(x))
    assert y.amin((0, 2)).tolist() == [0, 0] and y.amax((0, 2)).tolist() == [255, 255]


def test_fitting_can_pass_over_outliers_and_keeps_a_rare_flag():
    x = torch.stack([torch.linspace(0, 1, 1000), torch.zeros(1000)], 1)
    x[-1] = torch.tensor([1e9, 1])
    y = Quantize.fit(x, outliers=0.01)(x)
    assert len(y[:, 0].unique()) == 256 and y[:, 1].unique().tolist() == [0, 255]


@pytest.mark.parametrize("strays", [[-9999], [-9999] * 100, [-9999, 999, 1e30]])
def test_values_far_from_the_rest_cost_few_levels_and_stay_apart(strays):
    ordinary = torch.tensor(np.random.default_rng(0).normal(10, 1, 300), dtype=torch.float32)
    x = torch.cat([ordinary, torch.tensor(strays)])[:, None]
    y = Quantize.fit(x, outliers=0.001)(x)[:, 0]
    assert y[:300].max() - y[:300].min() >= 230
    assert not set(y[:300].tolist()) & set(y[300:].tolist())


def test_a_flag_survives_a_stray():
    x = torch.tensor([0.0, 1.0] * 50 + [-9999])[:, None]
    assert Quantize.fit(x, outliers=0.001)(x)[-3:, 0].tolist() == [12, 255, 0]


@pytest.mark.parametrize("low, high", [(1, 0), (0, np.nan), (-np.inf, 0), ([0, 0], [1, 1, 1])])
def test_bad_ranges_are_refused(low, high):
    with pytest.raises(SignbitError, match="low and high"):
        Quantize(low, high)
