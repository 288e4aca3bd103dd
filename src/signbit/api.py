"""Frozen models: making, loading and calling them."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from signbit.errors import SignbitError, needs_extra, require
from signbit.graph import Graph, Tensor, file, inputs, ops
from signbit.graph.network import AnyPort, only
from signbit.graph.on_floats import layers_on_floats
from signbit.graph.packed_outputs import with_packed_bits
from signbit.graph.ports import THRESHOLD, Port, nested
from signbit.graph.stream import Sliding

if TYPE_CHECKING:
    import torch

    from signbit.streams.stream import Stream

MAX_THREADS = 1024

Labels = Sequence[str] | Mapping[str, Sequence[str]]  # of the only port, or by the ports' names


class Executor(Protocol):
    """What runs a graph on one device."""

    def __call__(self, x: Any, /, *others: Any) -> Any:
        """Check a batch for each input, and return the scores, or a tuple of several outputs."""

    def update(self, graph: Graph) -> None:
        """Take the parameters of a graph with the same structure, atomically."""

    def kernels(self) -> dict[str, str]:
        """The name of the kernel that runs each node."""


class PortType(NamedTuple):
    """One sample of an input or an output, and the names of its columns or classes."""

    shape: tuple[int, ...]
    dtype: np.dtype
    labels: tuple[str, ...]


class Model:
    """A frozen network, made by `signbit.freeze` or `signbit.load`.

    >>> scores = model(x)  # NumPy in, float32 out, any batch size
    >>> labels = model.predict(x)

    It is safe to call from several threads at once, and after `fork`.
    """

    def __init__(self, graph: Graph, threads: int | None = None, device: str = "cpu") -> None:
        require(
            threads is None or (isinstance(threads, int) and 1 <= threads <= MAX_THREADS),
            f"threads must be from 1 to {MAX_THREADS}, or None for every core, not {threads!r}.",
        )
        self.graph, self._settings = graph, (threads, str(device))
        self._executor = _executor(graph, *self._settings)
        self._is_direct = not (any(port.path for port in graph.outputs) or self.sample_rate)

    def __reduce__(self) -> tuple[type["Model"], tuple[object, ...]]:
        # Machine code cannot be copied to another process, but it can be generated there.
        return Model, (self.graph, *self._settings)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{port.dtype} {port.shape}" for port in ports.values())
            for ports in (self.inputs, self.outputs)
        )
        return f"<signbit.Model: {inputs} to {outputs}, in {len(self.graph.nodes)} ops>"

    def _repr_html_(self) -> str:
        from signbit.report.notebook import as_html

        return as_html(self)

    def __call__(self, x: Any, *others: Any) -> Any:
        """The float32 scores of a batch of shape (N, *input_shape).

        It takes a batch for each of `inputs`. Several outputs come in the network's tuple or dict.
        A model for sound takes int16 clips, or their `features`.
        """
        if self._is_direct:
            return self._executor(x, *others)
        return nested(self.graph.outputs, list(self.named_outputs(x, *others).values()))

    def named_outputs(self, *batches: Any) -> dict[str, Any]:
        """Each of `outputs` for these batches, by name."""
        if self.sample_rate:
            batches = tuple(x if getattr(x, "ndim", 0) == 3 else self.features(x) for x in batches)
        names, results = [port.name for port in self.graph.outputs], self._executor(*batches)
        return dict(zip(names, results if len(names) > 1 else [results], strict=True))

    def predict(self, x: Any, *others: Any) -> Any:
        """Each sample's answer: the index of its highest score, for which `classes` has names.

        A regression gives its values, and an anomaly detector whether each sample is an anomaly.
        """
        task, (scores, *_) = self.task, self.named_outputs(x, *others).values()
        if task == "anomaly":
            return scores[:, 0] > THRESHOLD
        if task == "regression":
            return scores
        require(
            scores.shape[1] > 1,
            "the model gives one score, and choosing a class takes one for each. "
            "Compare model(x) with your own threshold.",
        )
        return scores.argmax(1)

    @property
    def task(self) -> str:
        """What its scores are for: "classification", "regression" or "anomaly"."""
        return only(self.graph.outputs).task

    @property
    def inputs(self) -> dict[str, PortType]:
        """Each input by its name, in the order that a call takes them."""
        if self.sample_rate:
            return {self.graph.inputs[0].name: PortType(self.input_shape, self.input_dtype, ())}
        return _port_types(self.graph, self.graph.inputs)

    @property
    def outputs(self) -> dict[str, PortType]:
        """Each output by its name."""
        return _port_types(self.graph, self.graph.outputs)

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one sample."""
        front_end, shape = self.graph.inputs[0].front_end, self.graph.input.shape
        return (front_end.samples(shape[1]),) if front_end else shape

    @property
    def input_dtype(self) -> np.dtype:
        """uint8, int16 or float32."""
        return np.dtype(np.int16) if self.sample_rate else inputs.dtype_of(self.graph.input)

    @property
    def sample_rate(self) -> int | None:
        """The samples a second of the sound that it takes, if it takes sound."""
        front_end = self.graph.inputs[0].front_end
        return front_end.rate if front_end else None

    @property
    def classes(self) -> tuple[str, ...]:
        """The name of each score, or nothing if the model has no names."""
        return self.graph.classes

    def features(self, clips: ArrayLike) -> np.ndarray:
        """What the front end makes of int16 sound (N, samples): uint8 (N, bands, frames)."""
        from signbit.streams.features import as_samples, features

        front_end = self.graph.inputs[0].front_end
        if front_end is None:
            raise SignbitError("the model does not take sound.")
        return features(front_end, as_samples(inputs.as_batch(clips, Tensor(self.input_shape))))

    def stream(self) -> "Stream":
        """A new stream, which takes sound or a series as it comes, and reports each class once."""
        from signbit.streams.stream import Stream

        return Stream(self.graph, self._executor)

    def with_sliding(self, **changes: Any) -> "Model":
        """A model whose streams have another `stride`, `smoothing`, `margin`, `pause` or `quiet`.

        >>> model.with_sliding(margin=4).save("cautious.safetensors")
        """
        port = only(self.graph.inputs)
        port = replace(port, sliding=replace(port.sliding or Sliding(stride=1), **changes))
        return Model(replace(self.graph, inputs=(port,)), *self._settings)

    def weights(self) -> dict[str, np.ndarray]:
        """Each layer's weights by name, shaped as in torch. Whole ones are int8 levels."""
        found = {}
        for node in self.graph.nodes:
            if isinstance(node.op, ops.Conv):
                values, rank = node.op.values(), len(self.graph.tensors[node.name].shape)
                kernel = values.shape[5 - rank :]
                found[node.name] = values.reshape(*values.shape[:2], *kernel).copy()
        return found

    def kernels(self) -> dict[str, str]:
        """The name of the kernel that runs each op."""
        return self._executor.kernels()

    def with_pixels(
        self, black: ArrayLike, white: ArrayLike, mean: ArrayLike = 0, std: ArrayLike = 1
    ) -> "Model":
        """A model that takes 8-bit pixels, where this one takes them scaled to floats.

        >>> model.with_pixels(0, 1, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))

        Pixels 0 and 255 become `black` and `white`, less `mean`, over `std`. Each of these is a
        number, or one for each channel.
        """
        from signbit.importers.builder.pixels import with_pixels

        return Model(with_pixels(self.graph, black, white, mean, std), *self._settings)

    def with_packed_bits(self) -> "Model":
        """A model that returns each output that is a sign as uint8, with eight bits in a byte.

        >>> faiss.IndexBinaryFlat(256).add(model.with_packed_bits()(images))

        Value i of a sample is bit `i % 8` of byte `i // 8`, as in faiss. It is set for +1.
        """
        return Model(with_packed_bits(self.graph), *self._settings)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file. An earlier file stays whole until the new one is complete."""
        file.save(self.graph, path)

    def update(self, net: "torch.nn.Module") -> None:
        """Take the current weights of the network that this model was frozen from.

        A call under way sees the old weights or the new, never a mixture.
        """
        require(
            not self.graph.inputs[0].is_rescaled,
            "this model scales its pixels, and the network does not. "
            "Update the model that takes floats, and call with_pixels again.",
        )
        types = _port_types(self.graph, self.graph.inputs).values()
        examples = tuple(np.zeros((1, *port.shape), port.dtype) for port in types)
        graph = _frozen_graph(net, examples if len(examples) > 1 else examples[0], check=False)
        if any(port.is_bytes for port in self.graph.outputs):
            graph = with_packed_bits(graph)
        require(
            _layers(graph) == _layers(self.graph),
            "the network's layers differ from this model's. Make a new one with signbit.freeze.",
        )
        taken = zip(self.graph.inputs, graph.inputs, strict=True)
        given = zip(self.graph.outputs, graph.outputs, strict=True)
        graph = replace(
            graph,
            inputs=tuple(replace(old, name=new.name) for old, new in taken),
            outputs=tuple(replace(old, node=new.node) for old, new in given),
        )
        if graph.structure() == self.graph.structure():
            self._executor.update(graph)
        else:  # a learned value was used as a plain number, and so decided how it folds
            self._executor = _executor(graph, *self._settings)
        self.graph = graph


def freeze(
    net: "torch.nn.Module",
    example: Any,
    threads: int | None = None,
    *,
    classes: Labels = (),
    columns: Labels = (),
) -> Model:
    """Turn a torch module, as it computes in evaluation mode, into a `Model`.

    >>> model = signbit.freeze(net, images[:1])

    `example` is a batch, as an array or a tensor. Its dtype, uint8, int16 or float32, becomes the
    model's input type; the module receives float32. `classes` names the scores, and `columns` the
    features of a table. The result is checked against the module before it is returned.

    A network with several inputs takes a tuple of examples, and may return tuples and dicts.
    """
    graph = _reported(_frozen_graph(net, example, check=True))
    ports = _labelled(graph.inputs, columns), _labelled(graph.outputs, classes)
    return Model(replace(graph, inputs=ports[0], outputs=ports[1]), threads)


def load(path: str | os.PathLike[str], threads: int | None = None, device: str = "cpu") -> Model:
    """Open a model file, an `.onnx` file or a `.tflite` file, to run on "cpu" or "cuda".

    >>> labels = signbit.load("net.safetensors").predict(x)
    """
    return Model(_reported(read_graph(path)), threads, device)


def read_graph(path: str | os.PathLike[str]) -> Graph:
    """The graph of any file that `load` opens."""
    match Path(path).suffix.lower():
        case ".onnx":
            with needs_extra("onnx", "reading ONNX"):
                from signbit import onnx
            return onnx.read(path)
        case ".tflite":
            with needs_extra("tflite", "reading TensorFlow Lite"):
                from signbit.importers import tflite
            return tflite.read(path)
    return file.load(path)


def _reported(graph: Graph) -> Graph:
    """Warn of each layer that looks low-bit but runs on floats."""
    for layer, reason in layers_on_floats(graph).items():
        warnings.warn(f"layer {layer!r} runs on floats: {reason}.", stacklevel=3)
    return graph


def _frozen_graph(net: "torch.nn.Module", example: Any, check: bool) -> Graph:
    with needs_extra("train", "freezing"):
        from signbit.importers.torch import to_graph
    return to_graph(net, example, check)


def _labelled(ports: Sequence[AnyPort], labels: Labels) -> tuple[AnyPort, ...]:
    names = [port.name for port in ports]
    if not isinstance(labels, Mapping):
        given = list(labels)
        require(len(ports) == 1 or not given, f"give the names in a dict, under any of {names}.")
        labels = {names[0]: given}
    require(
        set(labels) <= set(names), f"names are given for {list(labels)}, but there are {names}."
    )
    return tuple(replace(x, labels=tuple(map(str, labels.get(x.name, ())))) for x in ports)


def _port_types(graph: Graph, ports: Iterable[Port]) -> dict[str, PortType]:
    types = {port: graph.type_of(port) for port in ports}
    return {x.name: PortType(t.shape, inputs.dtype_of(t), x.labels) for x, t in types.items()}


def _layers(graph: Graph) -> list[object]:
    """The shapes of a graph's weights and outputs."""
    own = [node for node in graph.nodes if ops.CORRECTION not in node.name]
    convs = [node.op for node in own if isinstance(node.op, ops.Conv)]
    return [*map(graph.type_of, graph.outputs), *(conv.weights.shape for conv in convs)]


def _executor(graph: Graph, threads: int | None, device: str) -> Executor:
    if device == "cpu":
        from signbit.backends.cpu import CpuExecutor

        return CpuExecutor(graph, threads)
    if device.partition(":")[0] == "cuda":
        with needs_extra("gpu", "running on a GPU"):
            from signbit.backends.cuda.executor import GpuExecutor
        return GpuExecutor(graph, device)
    raise SignbitError(f"device must be 'cpu' or 'cuda', not {device!r}.")
