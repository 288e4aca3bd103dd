import pytest
import torch

from signbit.nn import ApproxSign, BinaryLinear, Sign, sign

POINTS = [-1.5, -1.0, -0.25, 0.0, 0.5, 1.0, 1.001]


def gradient(module, values):
    x = torch.tensor(values, requires_grad=True)
    module(x).backward(torch.full_like(x, 3))
    return (x.grad / 3).tolist()


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
def test_both_zeros_are_positive(dtype):
    x = torch.tensor([-1, 0.0, -0.0, 1e-30], dtype=dtype)
    for function in (sign, Sign(), ApproxSign(), Sign(stochastic=True).eval()):
        assert function(x).tolist() == [-1, 1, 1, 1] and function(x).dtype == dtype


@pytest.mark.parametrize("stochastic", [False, True])
def test_the_straight_through_gradient_includes_its_ends(stochastic):
    assert gradient(Sign(stochastic), POINTS) == [0, 1, 1, 1, 1, 1, 0]


def test_approx_sign_has_a_triangle_for_gradient():
    assert gradient(ApproxSign(), POINTS) == [0, 0, 1.5, 2, 1, 0, 0]


def test_a_users_own_surrogate_serves_inputs_and_weights():
    class Halving(Sign):
        def surrogate(self, x):
            return torch.full_like(x, 0.5)

    layer = BinaryLinear(2, 1, binarize_input=Halving(), binarize_weight=Halving())
    layer.weight.data = torch.tensor([[2.0, -0.1]])
    x = torch.tensor([[-7.0, 0.0]], requires_grad=True)
    layer(x).backward()
    assert x.grad.tolist() == [[0.5, -0.5]] and layer.weight.grad.tolist() == [[-0.5, 0.5]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_stochastic_signs_average_to_the_clipped_input_and_follow_the_seed(dtype):
    levels = torch.tensor([-2, -1, -0.5, 0, 0.75, 1, 2], dtype=dtype)
    x, module = levels.repeat(40_000, 1), Sign(stochastic=True)
    torch.manual_seed(0)
    first, second = module(x), module(x)
    torch.manual_seed(0)
    assert torch.equal(module(x), first) and not torch.equal(first, second)
    mean = first.float().mean(0)
    torch.testing.assert_close(mean, levels.float().clamp(-1, 1), atol=0.02, rtol=0)
    assert mean[[0, 1, 5, 6]].tolist() == [-1, -1, 1, 1]


def test_offsets_move_each_channels_boundary_and_are_learnt():
    module = Sign(offsets=2)
    module.offset.data = torch.tensor([0.5, -0.5])
    y = module(torch.tensor([[[-0.5, -0.6, 0.9], [0.5, 0.4, 0.9]]]))
    y.sum().backward()
    assert y.tolist() == [[[1, -1, 1], [1, -1, 1]]] and module.offset.grad.tolist() == [2, 3]
