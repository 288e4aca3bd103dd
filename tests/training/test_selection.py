import numpy as np
import pytest

from signbit.training import Epoch
from signbit.training.selection import best_epoch


def history_of(errors):
    return [Epoch(n, 1e-3, 0.0, 0.0, None, error, {}, 0.0) for n, error in enumerate(errors, 1)]


@pytest.mark.parametrize(
    ("errors", "samples", "chosen"),
    [
        ([0.02, 0.0101, 0.01, 0.01, 0.0101], 10_000, 4),  # the paper's rule
        ([0.3, 0.2, 0.201], 1000, 2),
        ([3 / 15, 8 / 15, 6 / 15], 15, 3),  # three samples' lead is luck
        ([3 / 15, 4 / 15, 10 / 15], 15, 2),  # a run that fell apart
        ([0.0, 1.0], 1, 2),
        ([None, None], 0, 2),
    ],
)
def test_an_earlier_epoch_needs_a_lead_that_the_samples_can_show(errors, samples, chosen):
    assert best_epoch(history_of(errors), samples).epoch == chosen


@pytest.mark.parametrize("samples", [1, 7, 60, 999, 1000])
def test_a_new_epoch_wins_or_leaves_the_choice_as_it_was(samples):
    random = np.random.default_rng(samples)
    history = history_of(random.binomial(samples, random.uniform(0.1, 0.5, 200)) / samples)
    chosen = best_epoch([], samples)
    assert chosen is None
    for count, epoch in enumerate(history, 1):
        earlier, chosen = chosen, best_epoch(history[:count], samples)
        assert chosen is earlier or chosen is epoch
