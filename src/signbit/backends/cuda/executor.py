"""Running a frozen graph on a GPU: checking input, cutting it into pieces, replaying launches."""

import threading
from typing import Any

import torch
from triton.runtime import driver

from signbit.backends.cuda.layout import Encoding
from signbit.backends.cuda.program import Batches, GpuProgram, torch_type
from signbit.errors import SignbitError, require
from signbit.graph import Graph, Tensor, inputs

PIECE_BYTES = 2**30  # of activations at once, however large the batch
REPLAY_BYTES = 2**25  # past this, kernels take longer to run than to launch
OLDEST_GPU = (8, 0)
NEWEST_ONE_BIT_GPU = (9, 0)  # later ones are reported to have no 1-bit instruction

_capturing = threading.Lock()  # torch records one CUDA graph at a time in a process


class GpuExecutor:
    """Runs a graph on one CUDA device. A CUDA tensor gives a tensor, and anything else an array.

    >>> scores = GpuExecutor(graph, "cuda:0")(x)

    `encoding` overrides the choice between 1-bit and int8 tensor cores for binary layers.
    """

    def __init__(
        self, graph: Graph, device: str = "cuda", encoding: Encoding | None = None
    ) -> None:
        self.device = cuda_device(device)
        self._encoding = encoding or encodings(device)[0]
        self._inputs = [port.tensor for port in graph.inputs]
        self._outputs = [graph.type_of(port) for port in graph.outputs]
        self._lock = threading.Lock()
        self._stream = torch.cuda.current_stream(self.device)
        # The default stream cannot record. Users' streams seldom come from the urgent pool.
        self._recorder = torch.cuda.Stream(self.device, priority=-1)
        self.update(graph)

    def __call__(self, *given: Any) -> Any:
        """Check a batch for each input, and return the scores, or a tuple of several outputs."""
        inputs.check_count(given, self._inputs)
        batches = list(map(self._checked, given, self._inputs))
        count, is_on_gpu = inputs.batch_size(batches), isinstance(batches[0], torch.Tensor)
        with self._lock, torch.cuda.device(self.device.index):
            self._follow_last_call()
            if is_on_gpu and 0 < count <= self._piece:
                outputs = self._run(batches)
            else:
                home = self.device if is_on_gpu else "cpu"
                outputs = tuple(
                    torch.empty((count, *type.shape), dtype=torch_type(type), device=home)
                    for type in self._outputs
                )
                for start in range(0, count, self._piece):
                    piece = slice(start, start + self._piece)
                    parts = self._run([x[piece] for x in batches])
                    for output, part in zip(outputs, parts, strict=True):
                        output[piece] = part
        results = outputs if is_on_gpu else tuple(output.numpy() for output in outputs)
        return results if len(results) > 1 else results[0]

    def update(self, graph: Graph) -> None:
        """Take the parameters of a graph with the same structure, atomically."""
        with torch.inference_mode(False):
            program = GpuProgram(graph, self._encoding, self.device)
        torch.cuda.current_stream(self.device).synchronize()
        with self._lock:
            self._stream.synchronize()  # the old weights are about to be freed
            self._program = program
            self._replays: dict[int, _Replay] = {}
            # Converting input takes up to 16 bytes an element.
            elements = sum(input.size for input in self._inputs)
            self._piece = max(1, PIECE_BYTES // (program.sample_bytes + 16 * elements))

    def kernels(self) -> dict[str, str]:
        """The name of the kernel that runs each node."""
        return dict(self._program.kernels)

    def _checked(self, x: Any, input: Tensor) -> Any:
        """A tensor on this GPU, or an array."""
        if not (isinstance(x, torch.Tensor) and x.is_cuda):
            return inputs.as_batch(x, input)
        if x.device != self.device:
            raise SignbitError(
                f"input is on {x.device} but the model is on {self.device}. "
                f"Pass x.to('{self.device}')."
            )
        check_tensor(x, input)
        return x

    def _uploaded(self, batch: Any, input: Tensor) -> torch.Tensor:
        if isinstance(batch, torch.Tensor):
            return converted(batch, input)
        # Flat, because torch refuses a negative stride even on an axis of one element.
        flat = inputs.converted(batch, input).ravel()
        return torch.tensor(flat, device=self.device).view(-1, *input.shape)

    def _follow_last_call(self) -> None:
        """Calls share buffers, so one on another stream waits on the GPU for the one before."""
        if driver.active.get_current_stream(self.device.index) != self._stream.cuda_stream:
            last, self._stream = self._stream, torch.cuda.current_stream()
            self._stream.wait_stream(last)

    def _run(self, batches: list[Any]) -> Batches:
        x = tuple(map(self._uploaded, batches, self._inputs))
        room = 1 << (x[0].shape[0] - 1).bit_length()  # a power of two, so that recordings are few
        if room * self._program.sample_bytes > REPLAY_BYTES:
            return self._program.finish(self._program.start(x))
        if room not in self._replays:
            self._replays[room] = _Replay(self._program, x, room, self._recorder)
        return self._replays[room](x)


class _Replay:
    """A program's launches for up to `room` samples, recorded as a CUDA graph."""

    def __init__(
        self, program: GpuProgram, example: Batches, room: int, recorder: torch.cuda.Stream
    ) -> None:
        self._program, self._graph = program, torch.cuda.CUDAGraph()
        with torch.inference_mode(False), _capturing:
            # Real samples fill the room, since new kernels are checked on what they first read.
            rows = torch.arange(room, device=example[0].device) % len(example[0])
            self._started = program.start(tuple(x[rows].contiguous() for x in example))
            program.finish(self._started)  # compiles and checks, which a recording forbids
            with torch.cuda.stream(recorder):
                self._graph.capture_begin(capture_error_mode="thread_local")
                try:
                    self._outputs = program.finish(self._started)
                finally:
                    self._graph.capture_end()

    def __call__(self, x: Batches) -> Batches:
        self._program.start(x, self._started)
        self._graph.replay()
        return tuple(output.narrow_copy(0, 0, x[0].shape[0]) for output in self._outputs)


def cuda_device(name: str) -> torch.device:
    """The GPU that "cuda" or "cuda:N" names, or a refusal that says what is missing."""
    kind, colon, index = name.partition(":")
    require(
        kind == "cuda" and (not colon or (index.isascii() and index.isdigit())),
        f"device must be 'cuda' or like 'cuda:0', not {name!r}.",
    )
    require(
        torch.version.cuda,
        f"running on a GPU needs PyTorch built for CUDA, but torch {torch.__version__} is not. "
        "Install a CUDA build, or use device='cpu'.",
    )
    require(
        torch.cuda.is_available(),
        "no CUDA GPU was found. Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use device='cpu'.",
    )
    number, count = int(index or torch.cuda.current_device()), torch.cuda.device_count()
    require(number < count, f"there is no GPU {name}: the last one is cuda:{count - 1}.")
    capability = torch.cuda.get_device_capability(number)
    require(
        capability >= OLDEST_GPU,
        f"{torch.cuda.get_device_name(number)} has compute capability {capability[0]}."
        f"{capability[1]}, but signbit needs 8.0 or later. Use device='cpu'.",
    )
    return torch.device("cuda", number)


def encodings(device: str) -> list[Encoding]:
    """The encodings that suit a GPU, fastest first."""
    if torch.cuda.get_device_capability(cuda_device(device)) <= NEWEST_ONE_BIT_GPU:
        return [Encoding.PAIRS, Encoding.INT8]
    return [Encoding.INT8]


def check_tensor(x: torch.Tensor, input: Tensor) -> None:
    """`inputs.as_batch`'s checks, for a tensor."""
    if x.is_complex() or x.layout != torch.strided:
        what = x.dtype if x.is_complex() else x.layout
        raise SignbitError(f"input must hold real numbers in a dense tensor, not {what}.")
    inputs.check_shape(tuple(x.shape), input)


def converted(x: torch.Tensor, input: Tensor) -> torch.Tensor:
    """`inputs.converted`, for a tensor. Checking floats, or a cast, waits for the GPU."""
    if not input.is_whole:
        result = x.detach().float()
        require(result.isfinite().all(), inputs.NOT_FINITE)
    elif x.dtype == torch_type(input):
        result = x
    else:
        exact = x.detach().double()
        result = exact.to(torch_type(input))
        if (changed := result != exact).any():
            raise inputs.not_held(input, x[tuple(changed.nonzero()[0])].item())
    return result.contiguous()
