"""Coverage-guided fuzzing of the parsers: every input must end in a result or a SignbitError.

    pip install atheris
    python fuzz/parsers.py idx -max_total_time=60

Options after the target's name go to libFuzzer, which saves a failing input as crash-*, oom-* or
timeout-*. Name that file to replay it. To add a parser, add a line to `TARGETS`.
"""

import contextlib
import functools
import gzip
import json
import pickle
import sys
import tempfile
from datetime import date
from pathlib import Path

import atheris
import numpy as np
import soundfile

TESTS = Path(__file__).parents[1] / "tests"
sys.path.append(str(TESTS))

with atheris.instrument_imports(include=["signbit", "flatbuffers", "tarfile", "tomllib"]):
    import data_files
    import onnx_edits
    from modern_graphs import modern_graph
    from random_graphs import random_graph, random_input
    from workbooks import ods_parts, write_parts, xlsx_parts

    from signbit import Model, SignbitError, data
    from signbit.graph import file, reference
    from signbit.importers import tflite
    from signbit.prediction import predict
    from signbit.training.recipes.recipe import BUILT_IN, Recipe

LIMITS = ["-rss_limit_mb=2048", "-malloc_limit_mb=1024", "-timeout=10"]
ODD_VALUES = [0, 1, -1, 2, 3, 255, 2**16, 2**24, 2**31, 2**63 - 1, 10**400, 0.5, 1e39, 1e308]
ODD_VALUES += [None, True, "", "input", "\ud800", [], [1], [0, 0], [1, 1, 1, 1], {}]
IMAGES, LABELS = data_files.random_images(6, 3, 32, 32), np.arange(6)
BATCHES = data_files.cifar_batches(IMAGES * 0, LABELS)
TFLITE_MODELS = [x.read_bytes() for x in sorted(TESTS.glob("importers/tflite/models/*.tflite"))]
TABLE_MODELS = [data_files.picker((2,), 2, None, columns=names) for names in ("ab", "")]
SHEETS = {"A": [["a", "b", "day", "label"], [1.5, "red", date(2024, 2, 1), 2], [None, "x", 1, 0.5]]}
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


def workbook(suffix, content, folder):
    """The sheet's XML is fuzzed inside a sound archive."""
    parts = WORKBOOKS[suffix]
    read_for_each_task(write_parts(folder / f"a.{suffix}", parts | {list(parts)[-1]: content}))


def workbook_target(suffix):
    seeds = [list(WORKBOOKS[suffix].values())[-1].encode()]
    return functools.partial(workbook, suffix), lambda folder: seeds


def sound(content, folder):
    (folder / "yes").mkdir()
    (folder / "yes" / "clip.wav").write_bytes(content)
    data.read(folder)


def sound_seeds(folder):
    paths = [folder / f"seed.{suffix}" for suffix in ("wav", "flac", "ogg", "mp3", "aiff")]
    for path in paths:
        soundfile.write(path, np.sin(np.arange(900)) / 2, 11025)
    return [path.read_bytes() for path in paths]


def model_bytes(content, folder, run=reference.run, read=file.load):
    (folder / "model").write_bytes(content)
    graph = read(folder / "model")
    if sum(tensor.size for tensor in graph.tensors.values()) < 20_000:
        with np.errstate(all="ignore"):
            run(graph, random_input(graph, 1))


def model_graph(content, folder, run=reference.run):
    """Edit a valid model and seal it again, so that validation is reached past the checksum."""
    choose = atheris.FuzzedDataProvider(content)
    description, arrays = pickle.loads(unsealed(choose.ConsumeIntInRange(0, 59)))
    for _ in range(choose.ConsumeIntInRange(1, 4)):
        places = list(slots(description))
        if not places:
            break
        holder, key = choose.PickValueInList(places)
        match choose.ConsumeIntInRange(0, 5):
            case 0:
                del holder[key]
            case 1:
                other, other_key = choose.PickValueInList(places)
                holder[key] = json.loads(json.dumps(other[other_key]))
            case 2 if arrays:
                array = choose.PickValueInList(list(arrays.values())).view(np.uint8)
                array[:4] = list(choose.ConsumeBytes(4).ljust(4)[: len(array)])
            case 3:
                holder[key] = choose.ConsumeIntInRange(-2, 2**17)
            case _:
                holder[key] = json.loads(json.dumps(choose.PickValueInList(ODD_VALUES)))
    model_bytes(file.seal(description, arrays), folder, run)


def model_compiled(content, folder):
    """Whatever validation lets through must also compile and run."""
    model_graph(content, folder, lambda graph, x: Model(graph, threads=1)(x))


def model_edits(folder):
    return [bytes([n] * 24) for n in range(60)]


@functools.cache
def unsealed(seed):
    """A random model's description and arrays, pickled because that is the quickest deep copy."""
    with tempfile.NamedTemporaryFile() as stored:
        file.save((random_graph if seed % 3 else modern_graph)(seed), stored.name)
        return pickle.dumps(file.unseal(Path(stored.name)))


def slots(value):
    """Every (container, key) in a JSON value."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


def tflite_edits(content, folder):
    """Change words in place, since a flatbuffer survives no insertion."""
    choose = atheris.FuzzedDataProvider(content)
    words = np.frombuffer(choose.PickValueInList(TFLITE_MODELS), np.int32).copy()
    small = np.flatnonzero(np.abs(words) < 256)  # shapes, indices and options, and not weights
    for _ in range(choose.ConsumeIntInRange(1, 3)):
        value = choose.PickValueInList([*range(-2, 40), 255, 2**16, 2**31 - 1, -(2**31)])
        words[small[choose.ConsumeIntInRange(0, len(small) - 1)]] = value
    model_bytes(words.tobytes(), folder, read=tflite.read)


def recipe(content, folder):
    (folder / "recipe.toml").write_bytes(content)
    loaded = Recipe.load(folder / "recipe.toml")
    assert 0 < loaded.rate_at(loaded.epochs - 1, 0.5) < np.inf


# For each target, what parses an input in a scratch folder, and what makes its first inputs.
TARGETS = {
    "idx": (idx, idx_seeds),
    "cifar-batch": (cifar_batch, lambda folder: list(BATCHES.values())),
    "cifar-archive": (cifar_archive, cifar_archive_seeds),
    "table": (table, table_seeds),
    "xlsx": workbook_target("xlsx"),
    "ods": workbook_target("ods"),
    "sound": (sound, sound_seeds),
    "model-bytes": (model_bytes, lambda folder: [file.to_bytes(random_graph(3))]),
    "model-graph": (model_graph, model_edits),
    "model-compiled": (model_compiled, model_edits),
    "onnx-bytes": (onnx_edits.onnx_bytes, lambda folder: onnx_edits.MODELS),
    "onnx-graph": (onnx_edits.onnx_graph, onnx_edits.graph_seeds),
    "tflite-bytes": (
        functools.partial(model_bytes, read=tflite.read),
        lambda folder: TFLITE_MODELS,
    ),
    "tflite-edits": (tflite_edits, model_edits),
    "recipe": (recipe, lambda folder: [path.read_bytes() for path in BUILT_IN.glob("*.toml")]),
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
