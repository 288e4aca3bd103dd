"""Coverage-guided fuzzing of the parsers: every input must end in a result or a SignbitError.

    pip install atheris
    python fuzz/parsers.py idx -max_total_time=60

Options after the target's name go to libFuzzer, which saves a failing input as crash-*, oom-* or
timeout-*. Name that file to replay it. To add a parser, add a line to `TARGETS`.
"""

import contextlib
import ctypes
import functools
import gzip
import io
import json
import subprocess
import sys
import tempfile
import zlib
from datetime import date
from pathlib import Path
from unittest import mock

import atheris
import numpy as np
import soundfile
from PIL import Image

TESTS = Path(__file__).parents[1] / "tests"
sys.path.append(str(TESTS))

with atheris.instrument_imports(include=["signbit", "flatbuffers", "tarfile", "tomllib"]):
    import data_files
    import model_edits
    import onnx_edits
    import training_inputs
    from model_edits import choices, model_bytes
    from random_graphs import random_graph
    from workbooks import ods_parts, write_parts, xlsx_parts

    from signbit import SignbitError, data, export
    from signbit.data import spreadsheet
    from signbit.graph import file
    from signbit.importers import tflite
    from signbit.prediction import predict

LIMITS = ["-rss_limit_mb=2048", "-malloc_limit_mb=1024", "-timeout=10"]
IMAGES, LABELS = data_files.random_images(6, 3, 32, 32), np.arange(6)
BATCHES = data_files.cifar_batches(IMAGES * 0, LABELS)
TFLITE_MODELS = [x.read_bytes() for x in sorted(TESTS.glob("importers/tflite/models/*.tflite"))]
TABLE_MODELS = [data_files.picker((2,), 2, None, columns=names) for names in ("ab", "")]
SHEETS = {"A": [["a", "b", "day", "label"], [1.5, "red", date(2024, 2, 1), 2], [None, "x", 1, 0.5]]}
REHEARSE = spreadsheet._rehearse
WORKBOOKS = {"xlsx": xlsx_parts(SHEETS), "ods": ods_parts(SHEETS)}


def idx(content, folder):
    data_files.write_idx(folder, IMAGES[:, 0, :2, :2], LABELS)
    for name in ("train-images-idx3-ubyte", "train-labels-idx1-ubyte"):
        part, _, content = content.partition(b"NEXT")
        (folder / name).write_bytes(part)
    data.read(folder)


def idx_seeds(folder):
    parts = [data_files.idx_bytes(array) for array in (IMAGES[:, 0, :2, :2], LABELS)]
    return [b"NEXT".join(parts), b"NEXT".join(map(gzip.compress, parts))]


def cifar_batch(content, folder):
    data.read(data_files.write_files(folder, BATCHES | {"data_batch_1.bin": content}))


def cifar_archive(content, folder):
    """Checksums are made right, so that the parsers behind them are reached."""
    blocks = [bytearray(content[start : start + 512]) for start in range(0, len(content), 512)]
    for block in blocks:
        if block[257:262] == b"ustar":
            block[148:156] = b"%06o\0 " % (sum(block) - sum(block[148:156]) + 8 * ord(" "))
    (folder / "c.tar.gz").write_bytes(gzip.compress(b"".join(blocks), 1))
    data.read(folder / "c.tar.gz")


def cifar_archive_seeds(folder):
    archives = (data_files.write_archive(folder / "seed", BATCHES, top) for top in ("a", "é" * 99))
    return [gzip.decompress(archive.read_bytes()) for archive in archives]


def table(content, folder):
    for name, part in zip(("train.csv", "test.csv"), content.partition(b"NEXT")[::2], strict=True):
        (folder / name).write_bytes(part or content)
    for model in TABLE_MODELS:
        list(predict(model, [folder / "test.csv"]))
    read_for_each_task(folder)


def read_for_each_task(path):
    for task in ("", "regression", "anomaly"):
        with contextlib.suppress(SignbitError):
            dataset = data.read(path, task=task)
            assert np.isfinite(dataset.train.x).all() and np.isfinite(dataset.train.y).all()
            assert dataset.train.x.shape[1] == len(dataset.columns)


def table_seeds(folder):
    rows = "".join(f"{n},{n}.5,-2,{'No' if n % 2 else 'yes'}\n" for n in range(21))
    german = 'Title\n\nid;b;a;label\n1;1.200,5;"3";no\n2;1e3;,5;Yes\n'
    mixed = "a,b,c,day,label\nred,$1,,2024-02-01,1.5\nRed,NA,5%,1 Feb 2024,2\nblue,3,1%,,0\n"
    texts = (german, f",a,b,label\n{rows}NEXT{german}", "1\t2\n3\t4\n", mixed)
    return [text.encode() for text in texts]


def recordings(content, folder):
    for name, part in zip(("a", "b"), content.partition(b"NEXT")[::2], strict=True):
        (folder / name).with_suffix(".json" if part[:1] == b"{" else ".csv").write_bytes(part)
    dataset = data.read(folder, kind="series")
    assert np.isfinite(dataset.train.x).all() and dataset.train.x.shape[1] == len(dataset.columns)


def recordings_seeds(folder):
    payload = {"sensors": [{"name": "x"}, {"name": "y"}], "values": [[1.5, 2], [0, -1], [3, 3]]}
    takes = "time,x,y\n0,1.5,2\n1,0,-1\n\n2,3,3\n3,1,1\n"
    texts = (f"{takes}NEXT{takes}", "NEXT".join([json.dumps({"payload": payload})] * 2))
    return [text.encode() for text in texts]


def workbook(suffix, content, folder):
    """The sheet's XML is fuzzed inside a sound archive."""
    parts = WORKBOOKS[suffix]
    path = write_parts(folder / f"a.{suffix}", parts | {list(parts)[-1]: content})
    # A second process is slow, and only a sheet that places or repeats cells can need one.
    may_grow = b" r=" in content or b"repeated" in content
    with mock.patch.object(spreadsheet, "_rehearse", REHEARSE if may_grow else mock.Mock()):
        read_for_each_task(path)


def workbook_target(suffix):
    seeds = [list(WORKBOOKS[suffix].values())[-1].encode()]
    return functools.partial(workbook, suffix), lambda folder: seeds


def arrays(content, folder):
    names = ("x.npy", "y.npy", "classes.npy")
    data_files.write_files(folder, dict(zip(names, content.split(b"NEXT"), strict=False)))
    list(predict(TABLE_MODELS[1], [folder / "x.npy"]))
    for task in ("", "regression", "anomaly"):
        with contextlib.suppress(SignbitError):
            train = data.read(folder, task=task).train
            assert len(train.x) == len(train.y) and np.isfinite(train.x).all()


def arrays_seeds(folder):
    def stored(array):
        np.save(file := io.BytesIO(), array)
        return file.getvalue()

    sets = (
        (np.eye(2), [0, 1], ["a", "b"]),
        (IMAGES[:2, :, :2, :2], ["x", "NA"]),
        (np.ones((2, 2, 3), ">f2"), np.eye(2) / 2, [b"a", b"b"]),
    )
    return [b"NEXT".join(map(stored, each)) for each in sets]


def image(content, folder):
    (folder / "image").write_bytes(content)
    assert data.read_image(folder / "image", (3, 4, 5)).shape == (3, 4, 5)


def image_seeds(folder):
    forms = ["RGBA.png", "I;16.png", "P.gif", "CMYK.jpg", "1.bmp", "F.tif", "I.pgm", "RGB.webp"]
    for name in forms:
        Image.new(name.partition(".")[0], (3, 2), 200).save(folder / name)
    return [(folder / name).read_bytes() for name in forms]


def sound(content, folder):
    (folder / "yes").mkdir()
    (folder / "yes" / "clip.wav").write_bytes(content)
    data.read(folder)


def sound_seeds(folder):
    paths = [folder / f"seed.{suffix}" for suffix in ("wav", "flac", "ogg", "mp3", "aiff")]
    for path in paths:
        soundfile.write(path, np.sin(np.arange(900)) / 2, 11025)
    return [path.read_bytes() for path in paths]


def tflite_edits(content, folder):
    """Change words in place, since a flatbuffer survives no insertion."""
    choose = atheris.FuzzedDataProvider(content)
    words = np.frombuffer(choose.PickValueInList(TFLITE_MODELS), np.int32).copy()
    small = np.flatnonzero(np.abs(words) < 256)  # shapes, indices and options, and not weights
    for _ in range(choose.ConsumeIntInRange(1, 3)):
        value = choose.PickValueInList([*range(-2, 40), 255, 2**16, 2**31 - 1, -(2**31)])
        words[small[choose.ConsumeIntInRange(0, len(small) - 1)]] = value
    model_bytes(words.tobytes(), folder, read=tflite.read)


def weights_file(content, folder):
    """The loader is C, so this only checks its verdict, against zlib's checksum."""
    load, good = weights_loader()
    start = content[: len(good)]
    is_sound = len(start) == len(good) and start[:20] == good[:20]
    is_sound = is_sound and zlib.crc32(start[:-4]).to_bytes(4, "little") == start[-4:]
    assert (load(content, len(content)) == 0) == is_sound


@functools.cache
def weights_loader():
    folder = Path(tempfile.mkdtemp(prefix="signbit-fuzz-"))
    export.write(TABLE_MODELS[0], "c", folder, updatable=True)
    (folder / "load.c").write_text(
        '#include "net.h"\nint load(const void *file, uint32_t size)\n'
        "{ net_weights weights; return net_load_weights(&weights, file, size); }"
    )
    subprocess.run(["cc", "-shared", "-fPIC", "load.c", "-o", "load.so"], cwd=folder, check=True)
    return ctypes.CDLL(folder / "load.so").load, (folder / "net.weights").read_bytes()


# For each target, what parses an input in a scratch folder, and what makes its first inputs.
TARGETS = {
    "idx": (idx, idx_seeds),
    "cifar-batch": (cifar_batch, lambda folder: list(BATCHES.values())),
    "cifar-archive": (cifar_archive, cifar_archive_seeds),
    "table": (table, table_seeds),
    "recordings": (recordings, recordings_seeds),
    "xlsx": workbook_target("xlsx"),
    "ods": workbook_target("ods"),
    "arrays": (arrays, arrays_seeds),
    "image": (image, image_seeds),
    "sound": (sound, sound_seeds),
    "model-bytes": (model_bytes, lambda folder: [file.to_bytes(random_graph(3))]),
    "model-graph": (model_edits.model_graph, choices),
    "model-compiled": (model_edits.model_compiled, choices),
    "model-ports": (model_edits.model_ports, choices),
    "onnx-ports": (model_edits.onnx_ports, choices),
    "onnx-bytes": (onnx_edits.onnx_bytes, lambda folder: onnx_edits.MODELS),
    "onnx-graph": (onnx_edits.onnx_graph, onnx_edits.graph_seeds),
    "tflite-bytes": (
        functools.partial(model_bytes, read=tflite.read),
        lambda folder: TFLITE_MODELS,
    ),
    "tflite-edits": (tflite_edits, choices),
    "weights-file": (weights_file, lambda folder: [weights_loader()[1]]),
    "recipe": (training_inputs.recipe, training_inputs.recipe_seeds),
    "settings": (training_inputs.settings, training_inputs.settings_seeds),
    "layers": (training_inputs.layers, training_inputs.layers_seeds),
    "budget": (training_inputs.budget, training_inputs.budget_seeds),
    "checkpoint": (training_inputs.checkpoint, training_inputs.checkpoint_seeds),
}


def main():
    if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
        sys.exit(f"{__doc__}\nTargets: {', '.join(TARGETS)}")
    parse, seeds = TARGETS[sys.argv[1]]
    # libFuzzer ends the process itself, so nothing after it could remove this folder.
    folder = Path(tempfile.mkdtemp(prefix="signbit-fuzz-"))
    inputs = {str(index): seed for index, seed in enumerate(seeds(folder))}
    corpus = data_files.write_files(folder / "corpus", inputs)
    is_replay = any(not argument.startswith("-") for argument in sys.argv[2:])

    def test(content):
        with contextlib.suppress(SignbitError), tempfile.TemporaryDirectory() as scratch:
            parse(content, Path(scratch))

    atheris.Setup([sys.argv[0], *LIMITS, *sys.argv[2:], *[str(corpus)] * (not is_replay)], test)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
