"""A thawed model computes what the frozen one does, learns, and freezes back."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from random_graphs import random_graph, random_input
from toy_data import blobs

import signbit
from signbit import Model, SignbitError, models
from signbit.graph import ops, reference

TESTS = Path(__file__).parents[1]
SMALL = {"input_shape": (1, 8, 8), "classes": 3}
NETWORKS = {
    "binary": lambda: models.convnet((8,), hidden=(16,), **SMALL),
    "wide": lambda: models.convnet((8,), hidden=(16,), weight_bits=3, input_bits=2, **SMALL),
    "residual": lambda: models.resnet(8, units=(1, 1), input_bits=2, end_bits=8, **SMALL),
    "real ends": lambda: models.birealnet(width=4, **SMALL),
}


def frozen(name, x):
    torch.manual_seed(0)
    net = NETWORKS[name]()
    for _ in range(3):
        net(torch.tensor(x).float())
    signbit.nn.calibrate_batch_norm(net, x)
    return signbit.freeze(net, x, 1)


def convolutions(model):
    kernels = model.kernels()
    return {x.name: kernels[x.name] for x in model.graph.nodes if isinstance(x.op, ops.Conv)}


@pytest.mark.parametrize("seed", range(8))
def test_any_graph_thaws_to_its_own_function_and_back(seed):
    graph = random_graph(seed)
    x, model = random_input(graph, 3), Model(graph, 1)
    net, expected = signbit.thaw(model), reference.run(graph, x)
    close = {"rtol": 1e-4, "atol": 1e-4 * np.abs(expected).max()}
    np.testing.assert_allclose(net(torch.tensor(x)).detach(), expected, **close)
    np.testing.assert_allclose(signbit.freeze(net, x, 1)(x), expected, **close)


@pytest.mark.parametrize("name", NETWORKS)
def test_it_learns_and_keeps_its_kernels(name):
    data = blobs(shape=SMALL["input_shape"]).train
    x, y, model = torch.tensor(data.x), torch.tensor(data.y), frozen(name, data.x)
    net = signbit.thaw(model)
    assert signbit.freeze(net, data.x, 1).kernels() == model.kernels()
    optimizer = torch.optim.AdamW(net.train().parameters(), 5e-3)
    for _ in range(30):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(net(x), y).backward()
        optimizer.step()
    assert all(weight.grad.any() for weight in net.parameters() if weight.requires_grad)
    signbit.nn.calibrate_batch_norm(net, x)
    tuned = signbit.freeze(net, data.x, 1)
    assert (model.predict(data.x) == data.y).mean() < 0.7 < (tuned.predict(data.x) == data.y).mean()
    assert convolutions(tuned) == convolutions(model)
    assert all(
        (tuned.weights()[key] != model.weights()[key]).any() for key in [*model.weights()][:1]
    )


def test_the_first_batch_of_training_changes_no_score():
    x = blobs(shape=SMALL["input_shape"]).train.x
    model = frozen("binary", x)
    net = signbit.thaw(model).train()
    np.testing.assert_allclose(net(torch.tensor(x)).detach(), model(x), atol=1e-4)


def test_fixed_layers_run_frozen_and_stay_as_they_are():
    x = blobs(shape=SMALL["input_shape"]).train.x
    model = frozen("residual", x)
    net, calls = copy.deepcopy(signbit.thaw(model, layers=2)), []
    net.layers[0].register_forward_hook(lambda *_: calls.append(1))
    scores = net(torch.tensor(x))
    assert (scores.detach().numpy() == model(x)).all() and not calls
    assert sum(weight.requires_grad for weight in net.parameters() if weight.dim() == 4) == 2
    assert signbit.freeze(net, x, 1).kernels() == model.kernels() and calls


def test_a_graph_with_every_op_and_several_ports_thaws():
    model = signbit.load(TESTS / "graph/version2.safetensors", 1)
    random = np.random.default_rng(0)
    batches = [
        random.integers(9, size=(2, *x.shape)).astype(x.dtype) for x in model.inputs.values()
    ]
    net, expected = signbit.thaw(model), model(*batches)
    *floats, signs = (x.detach().numpy() for x in net(*map(torch.tensor, batches)))
    results = *floats, np.packbits(signs > 0, 1, "little")
    torch.testing.assert_close(results, expected, rtol=1e-4, atol=1e-4)
    again = signbit.freeze(net, tuple(batches), 1)
    torch.testing.assert_close(again(*batches), (*floats, signs), rtol=1e-4, atol=1e-4)


def test_only_a_model_thaws():
    with pytest.raises(SignbitError, match=r"from signbit\.load or signbit\.freeze, not a str"):
        signbit.thaw("net.safetensors")
