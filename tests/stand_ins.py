"""Small files that stand in for the reader's own, under the names that the manual gives them."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
import torch
from data_files import cifar_batches, random_images, write_files, write_idx, write_image
from toy_data import blobs, saved
from workbooks import write_workbook

import signbit
import signbit.onnx
from signbit import data, demo

TFLITE = Path(__file__).parent / "importers/tflite/models/thresholds.tflite"
RATE = 16_000


def digits(count):
    """Images from the demo's sample, whose labels run from 0 to 9 and again."""
    test = data.read(demo.SAMPLE).test
    chosen = [np.flatnonzero(test.y == number % 10)[number // 10] for number in range(count)]
    return test.x[chosen], test.y[chosen]


def mnist(path):
    x, y = digits(120)
    write_idx(path, x[:, 0], y)


def digit(path, label):
    write_image(path, digits(10)[0][label, 0])


def cifar10(path):
    write_files(path, cifar_batches(random_images(180, 3, 32, 32), np.arange(180) % 10))


def photo(path, seed=0):
    write_image(path, random_images(1, 12, 12, 3, seed=seed)[0] // (1 + seed % 2))


def photos(path):
    for number in range(40):
        photo(path / ("cat", "dog")[number % 2] / f"{number}.jpg", number)


def tone(path, pitch=440.0):
    path.parent.mkdir(parents=True, exist_ok=True)
    sound = 0.3 * np.sin(2 * np.pi * pitch * np.arange(RATE // 3) / RATE)
    soundfile.write(path, np.pad(sound, RATE // 3), RATE)


def clips(path):
    for word, pitch in ("start", 400), ("stop", 900), ("other", 2000):
        for number in range(10):
            tone(path / word / f"{number}.wav", pitch + 10 * number)


def split_clips(path):
    clips(path / "train")
    clips(path / "test")


def flowers(path):
    species = ["setosa", "versicolor", "virginica"]
    sizes = np.random.default_rng(0).uniform(1, 2, (60, 4))
    rows = ["sepal_length,sepal_width,petal_length,petal_width,species"]
    for number, row in enumerate(sizes):
        rows.append(",".join([*(f"{size + number % 3:.1f}" for size in row), species[number % 3]]))
    path.write_text("\n".join(rows))


def houses(path):
    areas = np.random.default_rng(0).integers(40, 200, 60).tolist()
    rows = [
        [area if number % 9 else None, ("brick", "wood")[number % 2], 2000 * area]
        for number, area in enumerate(areas)
    ]
    write_workbook(path, houses=[["area", "walls", "price"], *rows])


def windows(path):
    saved(blobs((6, 32), np.float32, classes=7), path)


def gestures(path):
    path.mkdir(exist_ok=True)
    noise = np.random.default_rng(0).normal(0, 0.1, (20, 32, 3))
    for name, period in ("flex", 16), ("punch", 5):
        takes = np.sin(2 * np.pi * np.arange(32) / period)[:, None] + noise
        texts = ("".join(f"{x:.3f},{y:.3f},{z:.3f}\n" for x, y, z in take) for take in takes)
        (path / f"{name}.csv").write_text("aX,aY,aZ\n" + "\n".join(texts))


def vibration(count):
    return np.random.default_rng(count).normal(size=(count, 1, 64))


def vibration_with_faults(path):
    is_fault = np.arange(40) % 2
    np.savez(path, x=vibration(40) * (1 + 3 * is_fault[:, None, None]), y=is_fault)


def untrained(dtype, seed=0):
    torch.manual_seed(seed)
    return signbit.freeze(signbit.models.mlp(hidden=32), np.zeros((1, 1, 28, 28), dtype))


def qonnx(path):
    signbit.onnx.write(untrained(np.float32).graph, path, "qonnx")


STAND_INS = {
    "mnist": mnist,
    "fashion-mnist": mnist,
    "cifar10": cifar10,
    "two.png": partial(digit, label=2),
    "seven.png": partial(digit, label=7),
    "images.npy": lambda path: np.save(path, digits(10)[0]),
    "photos": photos,
    "photo.jpg": photo,
    "clips": clips,
    "digits": split_clips,
    "recorded": lambda path: tone(path / "hum.wav", 50),
    "meeting.mp3": tone,
    "test.wav": tone,
    "flowers.csv": flowers,
    "more-flowers.csv": flowers,
    "houses.xlsx": houses,
    "gestures": gestures,
    "watch.npz": windows,
    "normal.npy": lambda path: np.save(path, vibration(600)),
    "labelled.npz": vibration_with_faults,
    "first.safetensors": lambda path: untrained(np.uint8).save(path),
    "second.safetensors": lambda path: untrained(np.uint8, seed=1).save(path),
    "brevitas.onnx": qonnx,
    "cnv.onnx": qonnx,
    "quicknet.tflite": partial(shutil.copy, TFLITE),
}


def provided(name):
    """The path of a stand-in in the working folder, made unless that name holds a file already."""
    path = Path(name)
    if not any(each.is_file() for each in [path, *path.rglob("*")]):
        STAND_INS[name](path)
    return path
