"""Small data sets written in each format's layout, and a model whose answers are known."""

import gzip
import io
import struct
import tarfile

import numpy as np
from PIL import Image

from signbit import Model
from signbit.graph import BYTE, INPUT, Draft, Tensor, ops


def random_images(count, *shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, *shape), dtype=np.uint8)


def idx_bytes(array):
    header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
    return header + array.astype(np.uint8).tobytes()


def write_idx(folder, x, y, prefixes=("train", "t10k"), zipped=False):
    folder.mkdir(parents=True, exist_ok=True)
    for prefix in prefixes:
        for name, array in (("images-idx3", x), ("labels-idx1", y)):
            content = idx_bytes(array)
            path = folder / f"{prefix}-{name}-ubyte{'.gz' * zipped}"
            path.write_bytes(gzip.compress(content) if zipped else content)
    return folder


def cifar_batches(x, y):
    """The six files' contents, each with a sixth of the samples."""
    records = np.column_stack([y.astype(np.uint8), x.reshape(len(x), -1)])
    names = [f"data_batch_{n}.bin" for n in range(1, 6)] + ["test_batch.bin"]
    return {name: part.tobytes() for name, part in zip(names, np.split(records, 6), strict=True)}


def write_files(folder, contents):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    return folder


def write_archive(path, contents, folder="cifar-10-batches-bin"):
    with tarfile.open(path, "w:gz") as archive:
        for name, content in contents.items():
            member = tarfile.TarInfo(f"{folder}/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def write_image(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def picker(shape, count, grid=BYTE, classes=(), columns=()):
    """A model whose scores are the first `count` values of its input."""
    draft = Draft(Tensor(shape, grid))
    size = int(np.prod(shape))
    flat = draft.add("flatten", ops.Reshape((size,)), INPUT)
    weights = np.eye(count, size, dtype=np.float32)[:, :, None, None]
    return Model(
        draft.finish(draft.add("pick", ops.Conv(weights), flat)).labelled(classes, columns)
    )
