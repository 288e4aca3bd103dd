"""A layer's forward pass and its backward pass, each as one job."""

from signbit.backends.cpu.training.kernels.input_gradient import InputGradient
from signbit.backends.cpu.training.kernels.layer import Layer
from signbit.backends.cpu.training.kernels.norm import Output, SumsGradient
from signbit.backends.cpu.training.kernels.operand import Form, Operand
from signbit.backends.cpu.training.kernels.sums import ForwardProduct, Sums
from signbit.backends.cpu.training.kernels.vectors import flat, magnitude, nearest
from signbit.backends.cpu.training.kernels.weight_gradient import WeightGradient
from signbit.backends.cpu.training.launcher import Job
from signbit.compiler.codegen.ir import u8
from signbit.graph import Grid

PIXELS = Grid(-255, 255)  # centred or not


def forms(layer: Layer) -> tuple[Form, Form]:
    """Of the input, and of the weights."""
    extras = layer.dropout, layer.padding_value, layer.shifts
    return (
        Form(layer.channels, layer.positions, layer.input_rounding, False, *extras),
        Form(layer.channels, layer.window.taps, layer.weight_rounding, layer.has_taps_last),
    )


def forward(job: Job, layer: Layer) -> None:
    x, weights, sums = _shared(job, layer)
    output = Output(job, layer, sums)
    ForwardProduct(job, layer, x, weights).write(sums)
    output.write()


def backward(job: Job, layer: Layer, wants_input: bool, wants_weights: bool) -> None:
    x, weights, sums = _shared(job, layer)
    gradient = SumsGradient(job, layer, sums)
    gradient.prepare()
    for_x, for_scale, for_shift, for_weights = (job.tensor() for _ in range(4))
    if wants_weights:
        WeightGradient(job, layer, x, weights, gradient).write(for_weights)
    # This comes last, so that the layer before finds it in cache.
    if wants_input:
        InputGradient(job, layer, x, weights, gradient).write(for_x, for_scale, for_shift)


def find_other_than_pixels(job: Job) -> None:
    """Takes floats, as many as the job has samples, and a flag to set."""
    k, x, found = job.k, job.tensor(), job.tensor(u8)
    for context in job.phase(1 / 8, job.samples):
        for start, lanes in flat(context, job.samples):
            vector = x.load(start, lanes)
            is_other = nearest(vector).differs(vector) | (magnitude(vector) > PIXELS.bound)
            with k.when(k.any(is_other)):
                found[0] = 1


def _shared(job: Job, layer: Layer) -> tuple[Operand, Operand, Sums]:
    """The first arguments of both passes, and what the one saves for the other."""
    of_input, of_weights = forms(layer)
    x, weights = Operand(job, of_input, job.samples), Operand(job, of_weights, layer.filters)
    return x, weights, Sums(job, layer, x, weights)
