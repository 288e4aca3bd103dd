from itertools import pairwise

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from toy_data import TINY, blobs

from signbit.training import step
from signbit.training.cluster import Cluster
from signbit.training.networks import network_for
from signbit.training.run import Run, repeatable
from signbit.training.tasks import Classification

EVERYTHING = TINY.changed(
    rotate=10, zoom=0.1, gain=0.2, erase=2, loss="cross-entropy", label_smoothing=0.1
).changed(settle=0.5, clip_all=True)
OPTIMIZERS = ["adam", "muon", "shift-adamax", "bop"]


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_step_neither_reads_values_nor_takes_them_from_the_host(optimizer):
    """The meta device has no values, so whatever would break a CUDA graph raises there."""

    class OnDeviceOnly(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            assert all(x.is_meta for x in args if isinstance(x, torch.Tensor) and x.dim()), op
            return op(*args, **kwargs or {})

    data, recipe = blobs(dtype=np.float32).train, EVERYTHING.changed(optimizer=optimizer)
    net, teacher = (network_for(recipe, data.x, np.arange(9), 3).to("meta") for _ in range(2))
    on_meta = step.TrainingStep(
        net, teacher.eval(), data, 8, recipe, Classification(3), Cluster(torch.device("meta"))
    )
    with OnDeviceOnly():
        on_meta.learn()
    assert len(on_meta.optimizer.state) == len(list(net.parameters()))


@pytest.mark.gpu
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_replayed_steps_equal_launched_ones(optimizer, cuda, monkeypatch):
    def weights():
        with repeatable(cuda):
            run = Run(EVERYTHING.changed(optimizer=optimizer), blobs(), Cluster(cuda))
            while not run.is_finished:
                list(run.steps())
                run.finish_epoch()
        return run.net.state_dict()

    replayed = weights()
    monkeypatch.setattr(step, "UNRECORDED_STEPS", 10**6)
    torch.testing.assert_close(replayed, weights(), rtol=0, atol=0)


def test_a_settled_first_layer_stays_while_the_others_learn():
    run = Run(TINY.changed(settle=0.4, epochs=2), blobs(), Cluster(torch.device("cpu")))
    layers = run.net.conv1[0], run.net.dense1[0]
    weights = [[layer.weight.clone() for layer in layers] for _ in run.steps()]
    moved = [
        [not torch.equal(a, b) for a, b in zip(*pair, strict=True)] for pair in pairwise(weights)
    ]
    assert moved == [[True, True]] * 3 + [[False, True]]


@pytest.mark.parametrize("clip_all", [False, True])
def test_clip_all_holds_batch_norm_within_one(clip_all):
    run = Run(TINY.changed(clip_all=clip_all), blobs(), Cluster(torch.device("cpu")))
    list(run.steps())
    assert all(each.abs().max() <= 1 for each in run.net.parameters()) == clip_all


def test_torch7_starts_convolutions_small_and_the_last_scales_at_random():
    net = network_for(TINY.changed(initial="torch7"), blobs().train.x, np.arange(9), 3)
    assert 1 / 4 < net.conv1[0].weight.abs().max() <= 1 / 3 and net.dense1[0].weight.max() > 0.9
    assert len(set(net.output[1].weight.tolist())) == 3 and net.output[1].weight.max() < 1
