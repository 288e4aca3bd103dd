"""The model-file targets of parsers.py, and what ports say in model files and in ONNX."""

import contextlib
import functools
import json
import pickle
import tempfile
from dataclasses import replace
from pathlib import Path

import atheris
import data_files
import numpy as np
import onnx
import soundfile
from modern_graphs import modern_graph
from random_graphs import random_graph, random_input
from sound_models import window_graph

from signbit import Model, SignbitError, export, load
from signbit.columns import Column, input_names
from signbit.evaluation import evaluate
from signbit.graph import file, reference
from signbit.graph.stream import FrontEnd, Sliding
from signbit.onnx import to_proto
from signbit.prediction import predict

ODD_VALUES = [0, 1, -1, 2, 3, 255, 2**16, 2**24, 2**31, 2**63 - 1, 10**400, 0.5, 1e39, 1e308]
ODD_VALUES += [None, True, "", "input", "\ud800", [], [1], [0, 0], [1, 1, 1, 1], {}]
ODD_VALUES += ["regression", "anomaly", "comma", "NHW"]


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
    edit(description, arrays, choose)
    model_bytes(file.seal(description, arrays), folder, run)


def edit(description, arrays, choose):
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


def model_compiled(content, folder):
    """Whatever validation lets through must also compile and run."""
    model_graph(content, folder, lambda graph, x: Model(graph, threads=1)(x))


def choices(folder):
    return [bytes([n] * 24) for n in range(60)]


@functools.cache
def unsealed(seed):
    """A random model's description and arrays, pickled because that is the quickest deep copy."""
    return pickled((random_graph if seed % 3 else modern_graph)(seed))


def pickled(graph):
    with tempfile.NamedTemporaryFile() as stored:
        file.save(graph, stored.name)
        return pickle.dumps(file.unseal(Path(stored.name)))


def slots(value):
    """Every (container, key) in a JSON value."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


@functools.cache
def described():
    """Graphs whose ports have every field, each with the name of a file that it takes."""
    table = Column("a", fill=1.5, has_gaps=True), Column("b", ("red", "x"))
    rows = data_files.picker((4,), 1, None, ["y"], input_names(table)).graph
    inputs = (replace(rows.inputs[0], table=table, label="y", decimal="point"),)
    detector = replace(rows.outputs[0], task="anomaly", false_alarms=0.1, normal=("1",))
    image = data_files.picker((1, 2, 2), 2, None, "ab").graph
    pixels = replace(image.inputs[0], pixels=(0.0, 1.0), bits=12, layout="NHW")
    sliding = Sliding(2, smoothing=2, margin=1.0, pause=1, quiet=(0,))
    return [
        (replace(rows, inputs=inputs, outputs=(detector,)), "a.csv"),
        (replace(rows, inputs=inputs, outputs=(replace(detector, task="regression"),)), "a.csv"),
        (replace(image, inputs=(pixels,)), "images"),
        (window_graph((3, 8), sliding, grid=None), "a.npy"),
        (window_graph((8, 4), sliding, FrontEnd(8000, 128, 80, 8)), "sounds"),
    ]


def model_ports(content, folder):
    choose = atheris.FuzzedDataProvider(content)
    graph, sample = choose.PickValueInList(described())
    description, arrays = pickle.loads(pickled(graph))
    edit([*description["inputs"], *description["outputs"]], {}, choose)
    (folder / "model").write_bytes(file.seal(description, arrays))
    use(load(folder / "model", threads=1), folder, sample)


def onnx_ports(content, folder):
    choose = atheris.FuzzedDataProvider(content)
    graph, sample = choose.PickValueInList(described())
    proto = to_proto(graph)
    entries = {entry.key: json.loads(entry.value) for entry in proto.metadata_props}
    edit(entries, {}, choose)
    onnx.helper.set_model_props(proto, {key: json.dumps(x) for key, x in entries.items()})
    onnx.save(proto, folder / "model.onnx")
    use(load(folder / "model.onnx", threads=1), folder, sample)


def use(model, folder, sample):
    """Whatever a model's ports may say, every command gives a result or a refusal."""
    (folder / "a.csv").write_text("a,b,y\n1,red,1\n,x,2\n")
    np.save(folder / "a.npy", np.ones((30, 3), np.float32))
    data_files.write_image(folder / "images/a/1.png", np.uint8([[0, 9], [99, 255]]))
    (folder / "sounds/a").mkdir(parents=True)
    soundfile.write(folder / "sounds/a/1.wav", np.sin(np.arange(2000)) / 2, 8000)
    for command in (
        lambda: list(predict(model, [folder / sample])),
        lambda: evaluate(model, folder / sample).as_json(),
        model._repr_html_,
        lambda: export.write(model, "c", folder / "c"),
        lambda: export.write(model, "onnx", folder / "onnx"),
    ):
        with contextlib.suppress(SignbitError):
            command()
    model.save(folder / "again")
    assert file.to_bytes(file.load(folder / "again")) == file.to_bytes(model.graph)
