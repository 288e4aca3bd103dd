import pytest
import torch

from signbit import SignbitError
from signbit.nn import SquaredHingeLoss

SCORES = [[2.0, -0.5, 0.5], [-3.0, 0.0, 1.0]]
TARGETS = torch.tensor([[1.0, -1, -1], [-1, 1, -1]])
MARGINS = torch.tensor([[0, 0.5, 1.5], [0, 1, 2]])


@pytest.mark.parametrize(
    "target", [torch.tensor([0, 1]), torch.tensor([0, 1], dtype=torch.uint8), TARGETS]
)
def test_it_is_the_mean_over_batch_and_classes(target):
    scores = torch.tensor(SCORES, requires_grad=True)
    loss = SquaredHingeLoss()(scores, target)
    loss.backward()
    assert loss.item() == 7.5 / 6 and SquaredHingeLoss("sum")(scores, target) == 7.5
    assert torch.equal(SquaredHingeLoss("none")(scores, target), MARGINS**2)
    torch.testing.assert_close(scores.grad, -2 * TARGETS * MARGINS / 6)


def test_half_precision_scores_do_not_overflow():
    assert SquaredHingeLoss()(torch.tensor([[-999.0]]).half(), torch.tensor([0])) == 1e6


@pytest.mark.parametrize("target", [torch.tensor([[0], [1]]), torch.tensor([0.0, 1.0])])
def test_other_targets_are_refused(target):
    with pytest.raises(SignbitError, match="label"):
        SquaredHingeLoss()(torch.tensor(SCORES), target)
