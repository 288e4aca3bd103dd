import copy
import pickle
import runpy
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from toy_data import blobs

import signbit
from signbit import SignbitError
from signbit.training import Learner

DATA = blobs().train


@pytest.fixture
def net():
    torch.manual_seed(0)
    return signbit.models.mlp((16,), input_shape=(1, 6, 6), classes=3)


def assert_same(net, other):
    torch.testing.assert_close(net.state_dict(), other.state_dict(), rtol=0, atol=0)


def test_single_samples_in_a_reused_array_add_up_to_a_batch(net):
    batched, single = Learner(copy.deepcopy(net)), Learner(net)
    slot, losses = np.empty((1, 1, 6, 6), np.float32), []
    for x, y in zip(DATA.x[:17], DATA.y, strict=False):
        slot[0] = x
        losses.append(single.partial_fit(slot, [y]))
    loss = batched.partial_fit(torch.tensor(DATA.x[:16]), torch.tensor(DATA.y[:16]))
    assert losses == [None] * 15 + [loss, None] and single.pending == 1
    assert_same(net, batched.net)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (np.full((20, 1, 6, 6), np.nan), DATA.y[:20], "NaN"),
        (DATA.x[:20] * np.float32(1e30), DATA.y[:20], "not finite"),
        (DATA.x[:20, :, :5], DATA.y[:20], "shape"),
        (DATA.x[0, 0, 0], 0, "shape"),
        ([[1], [1, 2]], [0, 1], "shape"),
        (DATA.x[:20], DATA.y[:19], "one label for each"),
        (DATA.x[:20], DATA.y[:20] + 1, "from 0 to 2"),
        (DATA.x[:20], DATA.y[:20] / 2, "from 0 to 2"),
        (DATA.x[:20], ["cat"] * 20, "from 0 to 2"),
    ],
    ids=range(9),
)
def test_a_refused_batch_leaves_no_trace(net, x, y, message):
    clean, troubled = Learner(copy.deepcopy(net)), Learner(net)
    for _ in range(2):
        with pytest.raises(SignbitError, match=message):
            troubled.partial_fit(x, y)
        for learner in (clean, troubled):
            learner.partial_fit(DATA.x, DATA.y)
    assert_same(net, clean.net)


def test_a_loss_of_ones_own_may_take_measurements():
    x, line = np.random.default_rng(0).normal(size=(32, 2)), torch.nn.Linear(2, 1)
    y, optimizer = 3 * x[:, :1] + 1, torch.optim.SGD(line.parameters(), 0.3)
    with pytest.raises(SignbitError, match="class indices"):
        Learner(line).partial_fit(x, y)
    learner = Learner(line, optimizer, torch.nn.MSELoss())
    for _ in range(30):
        learner.partial_fit(x, y)
    np.testing.assert_allclose(line.weight.detach(), [[3, 0]], atol=0.01)


def test_a_serving_thread_sees_only_whole_updates(net):
    model, learner = signbit.freeze(net, DATA.x), Learner(net)
    published, served, done = {model(DATA.x).tobytes()}, set(), threading.Event()

    def serve():
        while not done.wait(0.001):
            served.add(model(DATA.x).tobytes())

    server = threading.Thread(target=serve)
    server.start()
    try:
        for _ in range(8):
            learner.partial_fit(DATA.x, DATA.y)
            model.update(net)
            published.add(model(DATA.x).tobytes())
    finally:
        done.set()
        server.join()
    assert served and served <= published and len(published) == 9


def first_sums(net, x):
    with torch.no_grad():
        return net.dense1[0](net.flatten(net.pixels(torch.tensor(x).float())))


@pytest.mark.parametrize(
    "read",
    [
        lambda net: (signbit.freeze(net, DATA.x), net)[1],
        lambda net: (net.eval()(torch.zeros(1, 1, 6, 6)), net)[1],
        lambda net: (net.state_dict(), net)[1],
        copy.deepcopy,
        lambda net: pickle.loads(pickle.dumps(net)),
    ],
    ids=["freeze", "evaluate", "state_dict", "copy", "pickle"],
)
def test_statistics_fit_the_latest_weights_and_samples_however_they_are_read(net, read):
    learner, (x, y) = Learner(net), vars(blobs(samples=200).train).values()
    for start in range(0, 200, 20):
        learner.partial_fit(x[start : start + 20], y[start : start + 20])
    norm, sums = read(net).dense1[1], first_sums(net, x[-128:])
    torch.testing.assert_close(norm.running_mean, sums.mean(0))
    torch.testing.assert_close(norm.running_var, sums.var(0))


def test_a_pickled_network_holds_no_samples(net):
    Learner(net).partial_fit(DATA.x, DATA.y)
    assert DATA.x[-1].astype(np.float32).tobytes() not in pickle.dumps(net)


def test_loaded_statistics_are_kept(net):
    earlier = copy.deepcopy(net)
    Learner(net).partial_fit(DATA.x, DATA.y)
    net.load_state_dict(earlier.state_dict())
    assert_same(net, earlier)


def test_the_example_recovers_from_drift(capsys):
    runpy.run_path(Path(__file__).parents[2] / "examples" / "drift.py")
    accuracy = [float(line.split()[-1][:-1]) for line in capsys.readouterr().out.splitlines()]
    before, after = accuracy[9], accuracy[10]
    assert before > 80 and after < 50 and accuracy[-1] > 80
