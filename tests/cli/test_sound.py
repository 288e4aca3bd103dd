"""Sound and long series, from files through every command."""

import json

import numpy as np
import pytest
import soundfile
from sound_models import window_graph

import signbit
from signbit import training
from signbit.graph.stream import Sliding
from signbit.training.recipes import Recipe

SETTINGS = {"epochs": 6, "epoch_steps": 40, "batch": 32, "seconds": 0.48, "validation": 0.0}
SWEEPS = {"up": (400, 1600), "down": (1600, 400), "_unknown_": (2800, 2900)}


def sweep(name, rate, height=0.3):
    pitch = np.linspace(*SWEEPS[name], rate // 5)
    return height * np.sin(2 * np.pi * np.cumsum(pitch) / rate) * np.hanning(len(pitch))


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    for name in SWEEPS:
        (folder / name).mkdir()
        for number in range(24):
            suffix, rate = [("wav", 8000), ("flac", 11025), ("ogg", 8000), ("mp3", 22050)][
                number % 4
            ]
            sound = sweep(name, rate, height=0.02 * (number + 1))
            soundfile.write(folder / name / f"{number}.{suffix}", sound, rate)
    return folder


@pytest.fixture(scope="module")
def model(clips, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    training.train(Recipe.load("audio", **SETTINGS), clips, out, device="cpu")
    return out / "model.safetensors"


def test_eval(run, model, clips):
    found = json.loads(run("eval --json", model, "--data", clips)[1])
    assert found["classes"] == ["down", "unknown", "up", "no keyword"]
    assert (found["samples"], found["accuracy"]) == (72, 1)


def test_predict_gives_a_clip_its_class_and_a_recording_its_words(run, model):
    recording = np.random.default_rng(0).normal(0, 0.002, 5 * 44100)
    for name, middle in ("up", 0.1), ("up", 1.0), ("_unknown_", 2.5), ("down", 4.89):
        recording[round((middle - 0.1) * 44100) :][: 44100 // 5] += sweep(name, 44100)
    soundfile.write("long.flac", np.stack([recording] * 2, 1), 44100)
    soundfile.write("clip.wav", sweep("down", 16000), 16000)
    soundfile.write("silent.wav", np.zeros(4000), 8000)
    soundfile.write("empty room.wav", np.zeros(80_000), 8000)
    status, out, errors = run("predict --json", model, ".")
    assert (status, errors.strip()) == (0, "empty room.wav: no keyword")
    clip, *words, silent = json.loads(out)
    assert (clip["class"], clip["seconds"], silent["class"]) == ("down", None, "no keyword")
    assert [word["class"] for word in words] == ["up", "up", "down"]
    np.testing.assert_allclose([word["seconds"] for word in words], [0.1, 1.0, 4.89], atol=0.2)
    assert run("predict --csv", model, "long.flac")[1].startswith("file,seconds,class,score\n")


def test_fine_tuning_keeps_the_front_end(model, clips, tmp_path):
    recipe = Recipe.load("audio", epochs=1, epoch_steps=1, sample_rate=16000, start=str(model))
    tuned = training.train(recipe, clips, tmp_path, device="cpu").model
    assert tuned.graph.inputs == signbit.load(model).graph.inputs


def test_validation_is_measured_on_recordings_alone(clips, tmp_path):
    recipe = Recipe.load("audio", **SETTINGS | {"epochs": 1, "epoch_steps": 1, "validation": 0.25})
    measured = training.train(recipe, clips, tmp_path, device="cpu").validation
    samples = {each["class"]: each["samples"] for each in measured.per_class()}
    assert samples == {"down": 6, "unknown": 6, "up": 6, "no keyword": 0}


def test_a_run_resumes_to_the_same_model(clips, tmp_path):
    recipe = Recipe.load("audio", **SETTINGS | {"epochs": 2, "epoch_steps": 4})
    training.train(recipe, clips, tmp_path / "whole", device="cpu")

    def stop(done, total):
        if done == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        training.train(recipe, clips, tmp_path / "cut", device="cpu", on_step=stop)
    training.train(recipe, clips, tmp_path / "cut", device="cpu", resume=True)
    whole, cut = ((tmp_path / x / "model.safetensors").read_bytes() for x in ("whole", "cut"))
    assert whole == cut


@pytest.mark.parametrize("name", ["steps.npy", "channels.npy", "steps.csv"])
def test_predict_slides_over_a_long_series(run, name):
    model = signbit.Model(window_graph((3, 8), Sliding(2, smoothing=2), grid=None))
    model.save("model.safetensors")
    steps = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)
    np.save("steps.npy", steps)
    np.save("channels.npy", steps.T)
    np.savetxt("steps.csv", steps, delimiter=",", header="x,y,z", comments="")
    first_row = 2 if name.endswith("csv") else 0
    expected = [(x.position + first_row, x.label) for x in model.stream().push(steps)]
    found = json.loads(run("predict --json model.safetensors", name)[1])
    assert len(expected) > 3 and [(x["row"], x["class"]) for x in found] == expected
