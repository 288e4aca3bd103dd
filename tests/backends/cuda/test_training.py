"""The training kernels against plain PyTorch on the CPU: interpreted, compiled, and on a GPU."""

import copy

import pytest
import torch
from torch.nn import BatchNorm1d, BatchNorm2d, MaxPool1d, MaxPool2d
from torch.utils.checkpoint import checkpoint

from signbit import SignbitError, models, nn, optim
from signbit.nn import BinaryBlock, BinaryConv1d, BinaryConv2d, BinaryLinear, Sign


def real(layer, *args, **options):
    return layer(*args, binarize_input=False, **options)


LAYERS = {
    "dense": (lambda: BinaryLinear(333, 70, bias=True, channel_scale=True), (5, 333)),
    "dense on rows": (lambda: BinaryLinear(9, 1), (2, 3, 9)),
    "dense on pixels": (lambda: real(BinaryLinear, 100, 33), (67, 100)),
    "whole taps": (lambda: BinaryConv2d(256, 17, 3, padding=1), (2, 256, 4, 5)),
    "pixels": (lambda: real(BinaryConv2d, 3, 32, 3, padding=1), (3, 3, 9, 8)),
    "strided": (lambda: BinaryConv2d(33, 9, (3, 2), 2, (2, 1), 2, padding_value=-1), (2, 33, 9, 7)),
    "grouped": (
        lambda: BinaryConv2d(48, 6, 3, padding=1, groups=3, padding_value=1),
        (2, 48, 5, 5),
    ),
    "lopsided": (lambda: BinaryConv2d(16, 16, 2, padding="same"), (2, 16, 5, 4)),
    "pointwise": (lambda: BinaryConv2d(32, 5, 1), (2, 32, 3, 3)),
    "series": (
        lambda: BinaryConv1d(6, 8, 5, padding=2, binarize_input=nn.ApproxSign()),
        (3, 6, 31),
    ),
    "offsets": (lambda: BinaryConv1d(6, 8, 1, binarize_input=Sign(offsets=6)), (3, 6, 4)),
}
BLOCKS = {
    "dense": (lambda: [BinaryLinear(65, 40), BatchNorm1d(40)], (9, 65)),
    "dense shift": (lambda: [BinaryLinear(65, 40), nn.ShiftBatchNorm1d(40)], (130, 65)),
    "pixels": (
        lambda: [real(BinaryConv2d, 3, 32, 3, padding=1), BatchNorm2d(32, 1e-4, 0.3)],
        (3, 3, 12, 11),
    ),
    "odd pool": (
        lambda: [BinaryConv2d(16, 33, 3, padding=1), MaxPool2d(2), BatchNorm2d(33)],
        (3, 16, 7, 5),
    ),
    "pool and shift": (
        lambda: [BinaryConv2d(4, 16, 3, padding=1), MaxPool2d(2), nn.ShiftBatchNorm2d(16)],
        (5, 4, 16, 16),
    ),
    "series": (lambda: [BinaryConv1d(5, 7, 3), MaxPool1d(3), BatchNorm1d(7)], (4, 5, 22)),
}


def example(module, shape):
    """An input with planted edge cases, after moving the parameters off their first values."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.normal_(0, 0.7)
    layer = module[0] if isinstance(module, BinaryBlock) else module
    if layer.input_sign is None:
        return torch.randint(256, shape) * 2.0 - 255
    x = torch.randn(shape)
    x.view(-1)[:5] = torch.tensor([0.0, -0.0, 1.0, -1.0, -1e-40])
    return x


def forward_and_back(module, x, autocast=None):
    x = x.clone().requires_grad_()
    with torch.autocast(x.device.type, autocast, enabled=autocast is not None):
        y = module(x)
    y.backward(torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(y))
    gradients = [x.grad, *(parameter.grad for parameter in module.parameters())]
    return y, [tensor.cpu() for tensor in (*gradients, *module.buffers())]


def both_ways(module, x, device, autocast=None):
    ours = forward_and_back(copy.deepcopy(module).to(device), x.to(device), autocast)
    with nn.plain_pytorch():
        return ours, forward_and_back(module, x)


def assert_near(actual, expected, tolerance=2e-5):
    for ours, theirs in zip(actual, expected, strict=True):
        limit = tolerance * theirs.abs().max().item()
        torch.testing.assert_close(ours.cpu(), theirs, rtol=0, atol=limit, check_dtype=False)


def is_fused(y):
    node = y.grad_fn
    while node is not None and node.name() != "_FusedOnGpuBackward":
        node = node.next_functions[0][0] if node.next_functions else None
    return node is not None


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", LAYERS)
def test_layers_have_equal_sums_and_gradients(device, name):
    build, shape = LAYERS[name]
    layer = build()
    (y, gradients), (expected, expected_gradients) = both_ways(layer, example(layer, shape), device)
    assert is_fused(y)
    assert_near([y], [expected], 1e-6 if layer.channel_scale else 0)
    assert_near(gradients, expected_gradients)


@pytest.mark.parametrize("name", BLOCKS)
def test_blocks_have_equal_outputs_gradients_and_statistics(device, name):
    build, shape = BLOCKS[name]
    block = BinaryBlock(*build())
    (y, rest), (expected, expected_rest) = both_ways(block, example(block, shape), device)
    assert is_fused(y)
    assert_near([y, *rest], [expected, *expected_rest])


@pytest.mark.parametrize("name", ["dense", "pixels", "odd pool"])
def test_autocast_rounds_only_outputs_and_gradients(device, name):
    build, shape = BLOCKS[name]
    block = BinaryBlock(*build())
    half = torch.bfloat16 if device.type == "cuda" else torch.float16  # NumPy has no bfloat16
    (y, rest), (expected, expected_rest) = both_ways(block, example(block, shape), device, half)
    assert torch.equal(y.cpu() >= 0, expected >= 0)
    assert_near([y, *rest[:4]], [expected, *expected_rest[:4]], 2e-2)
    assert_near(rest[4:], expected_rest[4:])


def test_a_long_sum_does_not_overflow(device):
    block = BinaryBlock(BinaryLinear(70_000, 1), BatchNorm1d(1, momentum=1.0)).to(device)
    x = block[0].evaluation_weight()
    block(torch.cat([x, x]))
    assert block[1].running_mean.item() == 70_000


def test_a_real_input_keeps_float32_precision(device):
    layer, x = real(BinaryLinear, 64, 16), torch.randn(8, 64)
    (y, _), (expected, _) = both_ways(layer, x, device)
    assert_near([y], [expected], 2e-6)


def test_a_large_mean_does_not_swamp_the_variance(device):
    block = BinaryBlock(real(BinaryLinear, 1, 4), BatchNorm1d(4)).to(device)
    x = 2.0**20 + torch.tensor([[-1.0], [1.0]], device=device).repeat(200, 1)
    assert_near([block(x).abs()], [torch.ones(400, 4)])


def revealing(**options):
    """A layer whose output is its operand."""
    layer = BinaryConv1d(1, 1, 1, **options)
    torch.nn.init.ones_(layer.weight)
    return layer


def test_stochastic_signs_have_the_right_odds_and_follow_the_seed(device):
    layer = revealing(binarize_input=Sign(stochastic=True)).to(device)
    levels = torch.tensor([-1.0, -0.5, 0.8, 1.0])
    x = levels.view(4, 1, 1).repeat(1, 1, 2000).to(device)
    torch.manual_seed(1)
    first, second = layer(x), layer(x)
    torch.manual_seed(1)
    assert torch.equal(layer(x), first) and not torch.equal(first, second)
    assert_near([first.mean((1, 2))], [levels], 0.07)
    assert (first[0] == -1).all() and (first[3] == 1).all()


def test_stochastic_weights_are_the_same_forward_and_backward(device):
    layer = real(BinaryLinear, 64, 64, binarize_weight=Sign(stochastic=True)).to(device)
    torch.nn.init.constant_(layer.weight, 0.5)
    x = torch.eye(64, device=device, requires_grad=True)
    drawn = layer(x)
    drawn.backward(x.detach())
    assert torch.equal(x.grad, drawn.T) and drawn.mean().item() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("binary", [True, False])
def test_dropout_is_the_same_forward_and_backward(device, binary):
    layer = revealing(binarize_input=binary, input_dropout=0.75).to(device)
    x = torch.randn(1, 1, 4100, device=device, requires_grad=True)
    y, g = layer(x), torch.randn_like(x)
    y.backward(g)
    kept = y != 0
    assert kept.float().mean().item() == pytest.approx(0.25, abs=0.03)
    passes = kept & (x.abs() <= 1) if binary else kept
    expected = [
        4 * kept * (nn.sign(x) if binary else x),
        4 * g * passes,
        (g * y).sum().view(1, 1, 1),
    ]
    assert_near([y, x.grad, layer.weight.grad], [tensor.cpu() for tensor in expected])


def test_a_block_with_dropout_equals_its_children(device):
    fused = BinaryBlock(BinaryLinear(40, 8, input_dropout=0.3), BatchNorm1d(8)).to(device)
    x, results = torch.randn(12, 40, device=device), []
    for module in (torch.nn.Sequential(*copy.deepcopy(fused)), fused):
        torch.manual_seed(2)
        y, rest = forward_and_back(module, x)
        results.append([y.cpu(), *rest])
    assert_near(*results)


def test_activations_are_saved_as_bits(device):
    layer, saved = BinaryConv2d(16, 1, 1).to(device), []
    x = torch.randn(4, 16, 16, 16, device=device, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.nbytes), lambda t: t):
        layer(x)
    assert sum(saved) < 2.5 * x.numel() / 8


def test_frozen_weights_retained_graphs_and_changes_in_place(device):
    block = BinaryBlock(BinaryConv2d(2, 3, 3), BatchNorm2d(3)).to(device)
    block[0].requires_grad_(False)
    x = torch.randn(2, 2, 5, 5, device=device, requires_grad=True)
    loss = block(x).relu_().square().sum()
    (first,) = torch.autograd.grad(loss, x, retain_graph=True)
    loss.backward()
    assert first.any() and block[0].weight.grad is None
    assert_near([x.grad], [first.cpu()])


def test_a_shared_random_layer_under_activation_checkpointing(device):
    layer = BinaryLinear(8, 8, binarize_input=Sign(stochastic=True), input_dropout=0.2).to(device)
    x, gradients = torch.randn(4, 8, device=device), []

    def twice(x):
        return layer(layer(x) / 8).square().sum()

    for function in (twice, lambda x: checkpoint(twice, x, use_reentrant=False)):
        torch.manual_seed(3)
        gradients += torch.autograd.grad(function(x), layer.weight)
    assert gradients[0].any() and torch.equal(*gradients)


OPTIMIZERS = {
    "adam": lambda parameters, lr: optim.Adam(parameters, lr, weight_decay=0.1),
    "shift": lambda parameters, lr: optim.ShiftAdaMax(parameters, lr, scale="glorot-ap2"),
    "bop": lambda parameters, lr: optim.Bop(parameters, lr, adaptivity=0.2, threshold=0.05),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("rate_on_device", [False, True])
def test_optimisers_take_the_plain_steps(device, name, rate_on_device, monkeypatch):
    plain = models.convnet((5,), hidden=(37,), input_shape=(3, 6, 6), classes=1)
    fused = copy.deepcopy(plain).to(device, memory_format=torch.channels_last)
    rate = torch.tensor(0.01, device=device) if rate_on_device else 0.01
    theirs = OPTIMIZERS[name](plain.parameters(), 0.01)
    ours = OPTIMIZERS[name](fused.parameters(), rate)
    for _ in range(4):
        for a, b in zip(plain.parameters(), fused.parameters(), strict=True):
            a.grad = torch.randn_like(a) * (torch.rand_like(a) < 0.8)
            b.grad = torch.empty_like(b).copy_(a.grad)
        with nn.plain_pytorch():
            theirs.step()
        with monkeypatch.context() as patch:
            patch.setattr("signbit.optim.optimizers.rules", None)
            ours.step()
    assert_near(fused.parameters(), plain.parameters(), 5e-6)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_clipping_and_flipping_do_not_hide_nan(device, name):
    layer = BinaryLinear(3, 1).to(device)
    layer.weight.grad = torch.tensor([[1.0, torch.nan, 0.0]], device=device)
    OPTIMIZERS[name](layer.parameters(), 0.01).step()
    assert layer.weight.isnan().tolist() == [[False, True, False]]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter's, on infinity
def test_ap2_equals_the_plain_one(device):
    import triton
    import triton.language as tl

    from signbit.backends.cuda.training.kernels.powers import ap2

    @triton.jit
    def apply(x, out, function: tl.constexpr):
        tl.store(out + tl.arange(0, 4096), function(tl.load(x + tl.arange(0, 4096))))

    bits = torch.randint(-(2**31), 2**31, (4096,), dtype=torch.int32)
    bits[:8] = torch.tensor([0, 1, 3, 0x5A8279, 0x5A827A, 0x3FB504F3, 0x3FB504F4, 0x7F800000])
    x = bits.view(torch.float32)
    out = torch.empty_like(x, device=device)
    apply[(1,)](x.to(device), out, ap2)
    torch.testing.assert_close(out.cpu(), nn.ap2(x), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("architecture", [80, 90])
def test_every_kernel_compiles_and_products_use_tensor_cores(
    without_gpu, kernels_on_cpu, architecture
):
    layer = BinaryConv2d(128, 128, 3, binarize_input=Sign(stochastic=True), input_dropout=0.5)
    block = BinaryBlock(layer, MaxPool2d((1, 2)), nn.ShiftBatchNorm2d(128))
    with without_gpu.compiled_for(architecture) as binaries:
        forward_and_back(block, torch.randn(2, 128, 4, 4))
        optim.ShiftAdaMax(layer.parameters()).step()
    ptx = {binary.name: binary.asm["ptx"] for binary in binaries}
    assert len(ptx) == 7
    assert ("wgmma" if architecture == 90 else "mma.sync") in ptx["_convolve"]
    assert "s32.s8.s8" in ptx["_convolve"]


@pytest.mark.gpu
@pytest.mark.parametrize("channels, size", [(128, 32), (256, 16), (512, 8)])
def test_full_size_blocks_on_a_gpu(cuda, channels, size):
    torch.manual_seed(0)
    layer = BinaryConv2d(channels, channels, 3, padding=1)
    block = BinaryBlock(layer, MaxPool2d(2), BatchNorm2d(channels))
    x = example(block, (50, channels, size, size))
    with nn.plain_pytorch(), torch.no_grad():
        sums = layer(x)
    on_gpu = copy.deepcopy(layer).to(cuda).eval()
    for plain in (False, True):
        with nn.plain_pytorch(plain), torch.autocast("cuda", torch.bfloat16):
            assert torch.equal(on_gpu(x.to(cuda)).cpu(), sums)
    (y, rest), (expected, expected_rest) = both_ways(block, x, cuda, torch.bfloat16)
    assert_near([y, *rest], [expected, *expected_rest], 2e-2)


@pytest.mark.gpu
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_recorded_step_learns_and_follows_its_schedule(cuda, name):
    from signbit.training.step import Replayed

    torch.manual_seed(0)
    options = {"dropout": 0.1, "stochastic": True, "shift_norm": True}
    net = models.convnet((32,), hidden=(128,), input_shape=(3, 8, 8), **options).to(cuda)
    x, labels = (
        torch.randint(256, (64, 3, 8, 8), device=cuda).float(),
        torch.arange(64).to(cuda) % 10,
    )
    rate, loss = torch.tensor(2.0**-6, device=cuda), torch.zeros((), device=cuda)
    kind = {"adam": optim.Adam, "shift": optim.ShiftAdaMax, "bop": optim.Bop}[name]
    optimizer = kind(net.parameters(), rate)

    def step():
        with torch.autocast("cuda", torch.bfloat16):
            now = nn.SquaredHingeLoss()(net(x), labels)
        now.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.copy_(now.detach())

    replayed = Replayed(step)
    losses = [replayed() or loss.item() for _ in range(200)]
    assert losses[-1] < losses[0] / 3
    assert all(state["step"] == 200 for state in optimizer.state.values())

    for group in optimizer.param_groups:
        group["lr"].zero_()
    before = [parameter.clone() for parameter in net.parameters()]
    assert len({replayed() or loss.item() for _ in range(3)}) == 3  # fresh random signs
    assert all(map(torch.equal, before, net.parameters()))


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_recording_a_rate_scheduled_on_the_host_is_refused(cuda):
    layer = BinaryLinear(4, 4).to(cuda)
    optimizer = optim.Adam(layer.parameters())
    torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    layer.weight.grad = torch.ones_like(layer.weight)
    optimizer.step()
    with (
        pytest.raises(SignbitError, match=r"torch\.tensor"),
        torch.cuda.graph(torch.cuda.CUDAGraph()),
    ):
        optimizer.step()
