"""Quantisers, and the layers and units that are built on them."""

import copy
import inspect
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import signbit
from signbit import nn as bnn
from signbit.backends.cpu import training as cpu
from signbit.nn.twin import QUANT_TWINS

LEVELS = {
    (2, True): [-3, -1, 1, 3],
    ("ternary", True): [-1, 0, 1],
    (3, True): range(-3, 4),
    (8, True): range(-127, 128),
    (1, False): [0, 1],
    ("ternary", False): [0, 1, 2],
    (4, False): range(16),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def nearest(values, levels):
    """The nearest levels, and whether each value is within half a gap of their range."""
    levels = torch.tensor(list(levels), dtype=values.dtype)
    distance, index = (values[..., None] - levels).abs().min(-1)
    return levels[index], distance < (levels[1] - levels[0]) / 2


def small_resnet(**widths):
    options = {"input_bits": 2, "end_bits": 8} | widths
    return signbit.models.resnet(8, units=(1, 1), input_shape=(3, 10, 10), classes=3, **options)


def images(count=6):
    return torch.randint(256, (count, 3, 10, 10)).float()


@pytest.mark.parametrize(("bits", "signed"), LEVELS)
def test_a_quantizer_has_lsqs_values_and_gradients(bits, signed):
    quantizer = bnn.Quantizer(bits, signed, offsets=5).double().eval()
    quantizer.offset.data.normal_()
    quantizer.log_gain.data.fill_(0.3)
    x = (3 * torch.randn(200, 5, dtype=torch.float64)).requires_grad_()
    gradient, step = torch.randn_like(x), quantizer.step.item()
    result = quantizer(x) * quantizer.step
    result.backward(gradient)

    ratio = (x + quantizer.offset).detach() / step
    levels, inside = nearest(ratio, LEVELS[bits, signed])
    assert inside.any() and not inside.all()
    assert_close(result, levels * step)
    assert_close(x.grad, gradient * inside)
    assert_close(quantizer.offset.grad, (gradient * inside).sum(0))
    by_step = (gradient * (levels - ratio * inside)).sum()  # equation 3 of Esser et al.
    assert_close(quantizer.log_gain.grad, by_step * step)


@pytest.mark.parametrize("bits", [2, "ternary", 3, 8])
def test_a_layer_is_its_torch_twin_on_rounded_operands(bits):
    options = {"weight_bits": bits, "input_bits": 4, "input_signed": False}
    layer = bnn.QuantConv2d(4, 6, 3, 2, 1, groups=2, bias=True, dtype=torch.float64, **options)
    layer.weight.data.normal_()
    x = torch.randn(3, 4, 7, 7, dtype=torch.float64)
    result = layer(x)
    result.backward(gradient := torch.randn_like(result))

    input_step = layer.input_quantizer.step.item()
    steps = (layer.scale().detach() / input_step).view(-1, 1, 1, 1)
    levels, inside = nearest(layer.weight.detach() / steps, LEVELS[bits, True])
    weight = (levels * steps).requires_grad_()
    rounded = nearest(x / input_step, range(16))[0] * input_step
    expected = F.conv2d(rounded, weight, layer.bias.detach(), 2, 1, groups=2)
    expected.backward(gradient)
    assert_close(result, expected)
    assert_close(layer.weight.grad, weight.grad * inside)


@pytest.mark.parametrize(("kind", "twin"), QUANT_TWINS.items())
def test_a_layer_has_its_twins_arguments(kind, twin):
    theirs = list(inspect.signature(kind).parameters)
    assert list(inspect.signature(twin).parameters)[: len(theirs)] == theirs


@pytest.mark.parametrize(("bits", "signed"), LEVELS)
def test_three_batches_set_a_step_near_the_best(bits, signed):
    quantizer, x = bnn.Quantizer(bits, signed), 40 * torch.randn(4000, 1)
    for useless in (x[:0], 0 * x, x.abs() / 0, x * math.nan):
        quantizer(useless)
    for part in x.chunk(3):
        quantizer(part)
    step = quantizer.step.item()
    quantizer(100 * x)
    assert quantizer.step == step

    def error(step):
        wanted = x if signed else x.relu()
        return (nearest(x / step, LEVELS[bits, signed])[0] * step - wanted).square().mean()

    assert error(step) < 1.3 * min(error(step * 1.1**n) for n in range(-10, 10))


def test_a_fixed_point_gives_bytes_times_a_power_of_two():
    rounding, x = bnn.FixedPoint(), torch.linspace(-3, 3.9, 1000, requires_grad=True)
    for useless in (x[:0], x / 0, x * math.nan):
        rounding(useless)
    result = rounding(x)
    result.sum().backward()
    assert torch.equal(result, (x * 32).round() / 32) and (x.grad == 1).all()
    assert rounding.eval()(torch.tensor([-9.0, 9.0])).tolist() == [-4, 127 / 32]


@pytest.mark.parametrize("options", [{}, {"affine": False}, {"track_running_stats": False}])
def test_exact_batch_norm_is_torchs_to_rounding(options):
    ours, theirs = bnn.ExactBatchNorm2d(3, **options), nn.BatchNorm2d(3, **options)
    for parameter in ours.parameters():
        parameter.data.normal_()
    theirs.load_state_dict(ours.state_dict())
    x = 2 + torch.randn(5, 3, 4, 4)
    assert torch.equal(ours(x), theirs(x))
    assert_close(ours.eval()(x), theirs.eval()(x))


def test_a_unit_averages_and_repeats_its_shortcut():
    unit, x = bnn.ResidualUnit(2, 6, 2, input_bits=2).eval(), torch.randint(8, (3, 2, 5, 4)).float()
    unit.block[1].weight.data.zero_()
    expected = F.avg_pool2d(F.pad(x, (0, 0, 0, 1)), 2).repeat(1, 3, 1, 1)
    assert torch.equal(unit(x), expected)


@pytest.mark.parametrize("groups", [1, 2], ids=["on kernels", "declined"])
@pytest.mark.parametrize("container", [bnn.BinaryBlock, nn.Sequential])
@pytest.mark.parametrize("bits", [(1, 2), (1, 8), (4, 1)], ids=str)
def test_training_on_kernels_equals_plain_pytorch(bits, container, groups, monkeypatch):
    monkeypatch.setattr(cpu, "LEAST_MULTIPLY_ADDS", 0)
    options = {"weight_bits": bits[0], "input_bits": bits[1], "input_offsets": True}
    conv = bnn.QuantConv2d(8, 8, 3, padding=1, groups=groups, rescale=False, **options)
    fast = container(conv, nn.MaxPool2d(2), bnn.ExactBatchNorm2d(8))
    plain = copy.deepcopy(fast)
    for size in (1, 2, 3, 4):
        x = (size * torch.randn(4, 8, 6, 6)).to(memory_format=torch.channels_last)
        gradient = torch.randn(4, 8, 3, 3)
        assert bool(conv.backend(x)) == (groups == 1)
        (found := fast(x)).backward(gradient)
        with bnn.plain_pytorch():
            (expected := plain(x)).backward(gradient)
        assert_close(found, expected)
    assert_close(fast.state_dict(), plain.state_dict())
    gradients = [[p.grad for p in net.parameters()] for net in (fast, plain)]
    for found, expected in zip(*gradients, strict=True):
        assert_close(found, expected, rtol=0, atol=1e-3 * max(1, float(expected.abs().max())))


@pytest.mark.parametrize("training", [True, False])
def test_autocast_changes_no_sum(training):
    layer, x = bnn.QuantLinear(300, 5, weight_bits=8, input_bits=8), torch.randn(4, 300).bfloat16()
    expected = copy.deepcopy(layer).train(training)(x.float())
    with torch.autocast("cpu"):
        assert torch.equal(layer.train(training)(x), expected)


def test_a_residual_network_learns_under_autocast():
    net = small_resnet()
    with torch.autocast("cpu"):
        net(images()).square().sum().backward()
    assert all(p.grad.isfinite().all() and p.grad.any() for p in net.parameters())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_weights_have_the_levels_that_freezing_gives_them(dtype):
    layer = bnn.QuantLinear(300, 5, dtype=dtype, weight_bits=8, input_bits=8)
    layer.weight.data[0] = 0
    assert torch.equal(layer.evaluation_weight(), copy.deepcopy(layer).float().evaluation_weight())


def test_float64_empty_batches_and_the_meta_device():
    assert small_resnet().double()(images().double()).dtype == torch.float64
    net = small_resnet()
    assert net(images(0)).shape == net.eval()(images(0)).shape == (0, 3)
    with torch.device("meta"):
        assert small_resnet()(images()).shape == (6, 3)


@pytest.mark.parametrize("build", [lambda: bnn.Quantizer(4, offsets=3), bnn.FixedPoint])
def test_resetting_makes_it_new(build):
    module = build()
    for tensor in module.state_dict().values():
        tensor.fill_(7)
    module.reset_parameters()
    assert_close(module.state_dict(), build().state_dict())


def test_it_compiles_as_one_graph_once_its_steps_are_set():
    net, x = small_resnet(), images()
    for _ in range(4):
        net(x)
    expected = copy.deepcopy(net)(x)
    assert_close(torch.compile(net, fullgraph=True, backend="eager")(x), expected)


def test_calibrating_batch_norm_moves_no_step():
    net = small_resnet()
    net(images())
    before = copy.deepcopy(net.state_dict())
    bnn.calibrate_batch_norm(net, images() / 4)
    changed = {key for key, value in net.state_dict().items() if not value.equal(before[key])}
    assert {key.rpartition(".")[2] for key in changed} == {"running_mean", "running_var"}


@pytest.mark.parametrize(("bits", "activations"), [(1, 2), (2, 2), (8, 0)])
def test_the_float_twin_has_activations_where_the_network_did_more_than_round(bits, activations):
    twin = bnn.float_twin(small_resnet(input_bits=bits), nn.ReLU)
    kinds = [type(module) for module in twin.modules()]
    ours = bnn.BinaryLayer | bnn.Quantizer | bnn.FixedPoint | bnn.ExactBatchNorm
    assert kinds.count(nn.ReLU) == activations and not any(issubclass(k, ours) for k in kinds)
    assert twin(images()).shape == (6, 3)


@pytest.mark.parametrize("bad", [0, 9, 2.0, True, "8", None])
@pytest.mark.parametrize("argument", ["weight_bits", "input_bits", "end_bits"])
def test_ready_networks_name_a_bad_width(argument, bad):
    for name in ("mlp", "convnet", "birealnet", "resnet"):
        with pytest.raises(signbit.SignbitError, match=f"{argument}: a width is 1 to 8"):
            getattr(signbit.models, name)(**{argument: bad})


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: bnn.QuantLinear(2, 2, weight_bits=9), "weight_bits: a width"),
        (lambda: bnn.QuantConv1d(2, 2, 1, input_bits=0), "input_bits: a width"),
        (lambda: bnn.ResidualUnit(4, 6), "must be a multiple"),
        (lambda: bnn.ResidualUnit(4, 4, 0), "stride must be 1 or more"),
        (lambda: signbit.models.resnet((8, 16)), "each stage needs"),
    ],
)
def test_bad_arguments_are_refused(build, message):
    with pytest.raises(signbit.SignbitError, match=message):
        build()
