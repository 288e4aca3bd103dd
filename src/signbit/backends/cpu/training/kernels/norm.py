"""All that follows a layer's pooled sums, forward and backward.

That is batch norm, a shortcut, a PReLU and a `FixedPoint`, in this order. A layer alone has none.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

from signbit.backends.cpu.training.kernels.layer import Layer
from signbit.backends.cpu.training.kernels.statistics import Statistics
from signbit.backends.cpu.training.kernels.sums import Sums
from signbit.backends.cpu.training.kernels.vectors import (
    COLUMNS,
    ap2,
    columns,
    load,
    magnitude,
    nearest,
    per_channel,
    store,
)
from signbit.backends.cpu.training.launcher import GROUP, Job, Phase
from signbit.compiler.codegen import Buffer, Type, Value
from signbit.compiler.codegen.ir import f32, f64, i32, u64
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.strips import reduce_lanes
from signbit.graph import INT8
from signbit.nn import FixedPoint
from signbit.nn.backend import dropout_gain
from signbit.sizes import ceil_div

_RUN = 16  # rows whose terms are added up in registers
# The per-channel vectors that are kept.
_MEAN, _INVERSE, _SCALE, _OFFSET, _SLOPE, _VECTORS = range(6)


class _Pass:
    """What both passes know. It takes a job's next argument, which is the shortcut."""

    def __init__(self, job: Job, layer: Layer, sums: Sums) -> None:
        self.job, self.k, self.layer, self.sums = job, job.k, layer, sums
        self._shortcut = job.tensor()
        self._vectors = job.saved.reserve(f32, _VECTORS * layer.filter_pitch)
        self._rows, self._gain = job.samples * layer.pooled, dropout_gain(layer.dropout)

    def _vector(self, kind: int, filter: Any) -> Value:
        return self._vectors.load(kind * self.layer.filter_pitch + filter, COLUMNS)

    def _gained(self, row: Any, filter: Any) -> Value:
        sums = self.sums.load(row, filter)
        return sums * self._gain if self.layer.dropout else sums

    def _centred(self, row: Any, filter: Any) -> Value:
        return self._gained(row, filter) - self._vector(_MEAN, filter)

    def _shaped(self, centred: Value) -> Value:
        """What a shift norm multiplies by in place of a centred value."""
        return ap2(centred) if self.layer.norm == "shift" else centred

    def _before_prelu(self, row: Any, filter: Any, lanes: int) -> Value:
        scale, offset = (self._vector(kind, filter) for kind in (_SCALE, _OFFSET))
        x = self._centred(row, filter) * scale + offset
        if self.layer.shortcut:
            x += load(self._shortcut, row * self.layer.filters + filter, lanes)
        return x

    def _phase(self) -> Phase:
        return self.job.phase(self.layer.pooled * self.layer.filter_pitch / 4, self.job.samples)

    def _measure(
        self,
        terms: Callable[[Any, Any, int], list[Value]],
        count: int,
        element: Type = f32,
        combine: Callable[[Value, Value], Value] = Value.__add__,
    ) -> Statistics:
        """A phase that combines `count` terms of type `element` from every row and filter."""
        k, phase, wide = self.k, self._phase(), f64 if element.kind == "float" else element
        statistics = Statistics(self.job, phase, self.layer.filters, count, wide, combine)
        for context in phase:
            statistics.clear(context)
            for run in context.share(ceil_div(self._rows, _RUN)):
                for filter, lanes in columns(k, self.layer.filters):
                    totals = [k.variable(0, element.vector(COLUMNS)) for _ in range(count)]
                    for row in k.range(run * _RUN, k.min((run + 1) * _RUN, self._rows)):
                        for total, term in zip(totals, terms(row, filter, lanes), strict=True):
                            total.set(combine(total, term))
                    statistics.include(context, filter, [*totals])
        return statistics

    def _each_vector(self, context: Context) -> Iterator[tuple[Any, Any, int]]:
        for row in context.share(self._rows):
            for filter, lanes in columns(self.k, self.layer.filters):
                yield row, filter, lanes

    def _each_filter(self) -> Iterator[tuple[Any, int]]:
        """A phase on one thread."""
        for _ in self.job.phase():
            yield from columns(self.k, self.layer.filters)


class Output(_Pass):
    """The forward pass."""

    def write(self) -> None:
        """Takes the result, and then the arguments of the norm and of the rounding."""
        k, layer, result = self.k, self.layer, self.job.tensor()
        if layer.norm:
            self._fit_norm()
        step = self._fit_step() if layer.is_fixed_point else None
        for context in self._phase():
            unit, inverse = (step[0], 1 / step[0]) if step else (1, 1)
            for row, filter, lanes in self._each_vector(context):
                y = self._real(row, filter, lanes) if layer.norm else self._gained(row, filter)
                if step:
                    y = nearest(k.min(INT8.high, k.max(INT8.low, y * inverse))) * unit
                store(result, row * layer.filters + filter, y, lanes)

    def _real(self, row: Any, filter: Any, lanes: int) -> Value:
        """The result before it is rounded."""
        x = self._before_prelu(row, filter, lanes)
        return self.k.select(x > 0, x, x * self._vector(_SLOPE, filter)) if self.layer.slopes else x

    def _fit_norm(self) -> None:
        """Find the batch's statistics, and move the running ones."""
        job, k, layer = self.job, self.k, self.layer
        gamma, beta, slopes, running_mean, running_spread = (job.tensor() for _ in range(5))
        batches, momentum, eps = job.tensor(u64), job.real(), job.real()
        count = self._rows.to(f64)

        def keep(kind: int, filter: Any, vector: Value) -> None:
            self._vectors[kind * layer.filter_pitch + filter] = vector

        def follow(running: Buffer, filter: Any, lanes: int, vector: Value) -> None:
            before = load(running, filter, lanes)
            store(running, filter, before + (vector - before) * momentum, lanes)

        def powers(row: Any, filter: Any, lanes: int) -> list[Value]:
            x = self._gained(row, filter).to(f64)
            return [x, x * x]

        def spreads(row: Any, filter: Any, lanes: int) -> list[Value]:
            centred = self._centred(row, filter)
            return [centred * ap2(centred)]

        moments = spread = self._measure(powers, 2, f64)
        if layer.norm == "shift":
            for filter, _ in self._each_filter():
                keep(_MEAN, filter, (moments.totals(filter)[0] / count).to(f32))
            spread = self._measure(spreads, 1)
        for _ in job.phase():
            batches[0] += 1
            for filter, lanes in columns(k, layer.filters):
                mean, scale = moments.totals(filter)[0] / count, load(gamma, filter, lanes)
                variance = spread.totals(filter)[-1] / count
                if layer.norm == "shift":
                    inverse = 1 / k.sqrt(variance.to(f32) + eps)
                    follow(running_spread, filter, lanes, inverse)
                    inverse, scale = ap2(inverse), ap2(scale)
                else:
                    variance = k.max(0, variance - mean * mean)
                    inverse = 1 / k.sqrt(variance.to(f32) + eps)
                    follow(running_spread, filter, lanes, (variance * count / (count - 1)).to(f32))
                follow(running_mean, filter, lanes, mean.to(f32))
                keep(_MEAN, filter, mean.to(f32))
                keep(_INVERSE, filter, inverse)
                keep(_SCALE, filter, scale * inverse)
                keep(_OFFSET, filter, load(beta, filter, lanes))
                if layer.slopes:
                    keep(_SLOPE, filter, per_channel(slopes, layer.slopes, filter, lanes))

    def _fit_step(self) -> Buffer:
        """Move a `FixedPoint`'s limit, and give its step."""
        job, k = self.job, self.k
        limit, step = job.tensor(), job.work.reserve(f32, 1)

        def size(row: Any, filter: Any, lanes: int) -> list[Value]:
            # As integers, magnitudes keep their order, and NaN is the largest.
            return [magnitude(self._real(row, filter, lanes)).view(i32)]

        sizes = self._measure(size, 1, i32, k.max)
        for _ in job.phase():
            held = k.variable(0, i32.vector(COLUMNS))
            for filter, _ in columns(k, self.layer.filters):
                held.set(k.max(held, sizes.totals(filter)[0]))
            largest = reduce_lanes(k.max, held).view(f32)
            limit[0] = k.max(limit[0] * FixedPoint.DECAY, k.select(largest < math.inf, largest, 0))
            reach = k.select(limit[0] > FixedPoint.LEAST_LIMIT, limit[0], FixedPoint.FIRST_LIMIT)
            step[0] = ap2(reach / -INT8.low)
        return step


class SumsGradient(_Pass):
    """The backward pass. Each product computes the sums' gradient as it goes, so none is stored."""

    def prepare(self) -> None:
        """Takes the result's gradient, and those of gamma, beta, the shortcut and the slopes."""
        job, k, layer = self.job, self.k, self.layer
        given, for_gamma, for_beta, for_shortcut, for_slopes = (job.tensor() for _ in range(5))
        # The products read whole vectors of the gradient from before the PReLU.
        is_copied = bool(layer.slopes) or layer.filters < layer.filter_pitch
        self._gradient = given
        if is_copied:
            self._gradient = job.work.reserve(f32, layer.pooled * layer.filter_pitch, job.samples)
        self._through_statistics = job.work.reserve(f32, 2 * layer.filter_pitch)

        def terms(row: Any, filter: Any, lanes: int) -> list[Value]:
            gradient, of_slopes = load(given, row * layer.filters + filter, lanes), []
            if layer.slopes:
                x = self._before_prelu(row, filter, lanes)
                of_slopes = [k.select(x > 0, 0, gradient * x)]
                gradient = k.select(x > 0, gradient, gradient * self._vector(_SLOPE, filter))
                if layer.shortcut == "other":
                    store(for_shortcut, row * layer.filters + filter, gradient, lanes)
            if is_copied:
                self._gradient[row * layer.filter_pitch + filter] = gradient
            if not layer.norm:
                return []
            return [gradient, gradient * self._shaped(self._centred(row, filter)), *of_slopes]

        if not layer.norm:
            if is_copied:
                self._measure(terms, 0)
            return
        statistics, count = self._measure(terms, 2 + bool(layer.slopes)), self._rows.to(f32)
        for filter, lanes in self._each_filter():
            plain, weighted, *of_slopes = (total.to(f32) for total in statistics.totals(filter))
            inverse = self._vector(_INVERSE, filter)
            store(for_beta, filter, plain, lanes)
            store(for_gamma, filter, weighted * inverse, lanes)
            for total in of_slopes:
                store(for_slopes, filter, total, lanes)
            self._through_statistics[filter] = plain / count
            slope = weighted * inverse * inverse / count
            self._through_statistics[layer.filter_pitch + filter] = slope

    def of_norm(self, row: Any, filter: Any) -> Value:
        """The gradient of the norm's result, and so of the shortcut."""
        return self._gradient.load(row * self.layer.filter_pitch + filter, COLUMNS)

    def sheet(self, group: Any, output: Any, filter: Any, ahead: int) -> list[Value]:
        """The gradient of 16 filters' sums at one output, for each sample of a group, or zeros.

        It fetches what lies so many outputs `ahead`, as the chip cannot follow this many streams.
        """
        k, layer, samples = self.k, self.layer, self.job.samples
        pooled, pool_tap = layer.pooled_at(k.typed(output, k.index))
        vectors = []
        for sample in (group * GROUP + line for line in range(GROUP)):
            row = k.min(sample, samples - 1) * layer.pooled + pooled
            gradient, later = self.of_norm(row, filter), row + ceil_div(ahead, layer.pool[1])
            k.prefetch(self._gradient.at(later * layer.filter_pitch + filter))
            if layer.norm:
                self.sums.prefetch(later, filter)
                level, slope = (
                    self._through_statistics.load(start + filter, COLUMNS)
                    for start in (0, layer.filter_pitch)
                )
                centred = self._shaped(self._centred(row, filter))
                gradient = k.multiply_add(centred, 0 - slope, gradient - level)
                gradient *= self._vector(_SCALE, filter) * self._gain
            elif layer.dropout:
                gradient *= self._gain
            counts = (sample < samples).broadcast(COLUMNS)
            if layer.pool_taps > 1:
                counts &= self.sums.won(row, filter, pool_tap)
            vectors.append(k.select(counts, gradient, 0))
        return vectors
