"""Two processes under torchrun, on loopback. Run as a script, this file is each of them."""

import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

sys.path.insert(0, str(Path(__file__).parents[1]))
from toy_data import RESIDUAL, TINY, blobs

from signbit import SignbitError, models
from signbit.backends.cpu import training as cpu
from signbit.training import Interrupted, checkpoint, history, train

RECIPES = {name: TINY.changed(optimizer=name) for name in ("adam", "shift-adamax", "bop")}
RECIPES["residual"] = RESIDUAL


def work(out):
    torch.distributed.init_process_group("gloo")
    rank = torch.distributed.get_rank()
    history.plot = lambda epochs, path: None
    cpu.LEAST_MULTIPLY_ADDS = 0  # even these tiny layers run on the kernels

    def stop_one(done, total):
        if rank == 1 and done in (2, 7):  # the first while quantisers are setting their steps
            signal.raise_signal(signal.SIGTERM)

    for name, recipe in RECIPES.items():
        train(recipe, blobs(), out / name, device="cpu")
        resume = partial(train, recipe, blobs(), out / f"{name}-broken", device="cpu", resume=True)
        for _ in range(2):
            with pytest.raises(Interrupted):
                resume(on_step=stop_one)
        resume().model.save(out / f"{name}-{rank}.safetensors")
    with pytest.raises(SignbitError, match="holds an earlier run"):
        train(recipe, blobs(), out / name, device="cpu")

    net, seen = models.mlp((8,), input_shape=(1, 6, 6), classes=3), []
    net.register_forward_pre_hook(lambda net, x: seen.extend(x) if net.training else None)
    plain = TINY.changed(crop=0, flip=False, epochs=1)
    train(plain, blobs(), out / "shards", net=net, device="cpu")
    torch.save(torch.cat(seen[-5:]), out / f"seen-{rank}.pt")


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    out = tmp_path_factory.mktemp("cluster")
    launch = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2"
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command = [sys.executable, *launch.split(), __file__, out]
    subprocess.run(command, check=True, timeout=300, env=os.environ | loopback)
    return out


@pytest.mark.parametrize("name", RECIPES)
def test_both_processes_end_as_an_unbroken_run_does(name, out):
    whole, broken = (out / name, out / f"{name}-broken")
    weights = [checkpoint.load(run / "checkpoint.pt")["weights"] for run in (whole, broken)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert len((broken / "log.jsonl").read_text().splitlines()) == TINY.epochs
    for rank in range(2):
        saved = (out / f"{name}-{rank}.safetensors").read_bytes()
        assert saved == (whole / "model.safetensors").read_bytes()


def test_each_sample_goes_to_one_process(out):
    first, second = (torch.load(out / f"seen-{rank}.pt") for rank in range(2))
    assert len(first) == len(second) == 45
    assert len(torch.cat([first, second]).unique(dim=0)) == 90


if __name__ == "__main__":
    work(Path(sys.argv[1]))
