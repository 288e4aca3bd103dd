"""Two processes under torchrun, on loopback. Run as a script, this file is each of them."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

sys.path.insert(0, str(Path(__file__).parents[1]))
from toy_data import TINY, blobs

from signbit import SignbitError, models
from signbit.backends.cpu import training as cpu
from signbit.training import Interrupted, checkpoint, history, train

OPTIMIZERS = ["adam", "shift-adamax", "bop"]


def work(out):
    torch.distributed.init_process_group("gloo")
    rank = torch.distributed.get_rank()
    history.plot = lambda epochs, path: None
    cpu.OVERHEAD_MICROSECONDS = 0  # even these tiny layers run on the kernels

    def stop_one(done, total):
        if rank == 1 and done == 7:
            signal.raise_signal(signal.SIGTERM)

    for optimizer in OPTIMIZERS:
        recipe = TINY.changed(optimizer=optimizer)
        train(recipe, blobs(), out / optimizer, device="cpu")
        with pytest.raises(Interrupted):
            train(recipe, blobs(), out / f"{optimizer}-broken", device="cpu", on_step=stop_one)
        result = train(recipe, blobs(), out / f"{optimizer}-broken", device="cpu", resume=True)
        result.model.save(out / f"{optimizer}-{rank}.safetensors")
    with pytest.raises(SignbitError, match="holds an earlier run"):
        train(recipe, blobs(), out / optimizer, device="cpu")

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


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_both_processes_end_as_an_unbroken_run_does(optimizer, out):
    whole, broken = (out / optimizer, out / f"{optimizer}-broken")
    weights = [checkpoint.load(run / "checkpoint.pt")["weights"] for run in (whole, broken)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert len((broken / "log.jsonl").read_text().splitlines()) == TINY.epochs
    for rank in range(2):
        saved = (out / f"{optimizer}-{rank}.safetensors").read_bytes()
        assert saved == (whole / "model.safetensors").read_bytes()


def test_each_sample_goes_to_one_process(out):
    first, second = (torch.load(out / f"seen-{rank}.pt") for rank in range(2))
    assert len(first) == len(second) == 45
    assert len(torch.cat([first, second]).unique(dim=0)) == 90


if __name__ == "__main__":
    work(Path(sys.argv[1]))
