"""Per-channel statistics that several threads gather."""

from collections.abc import Callable
from typing import Any

from signbit.backends.cpu.training.kernels.vectors import COLUMNS
from signbit.backends.cpu.training.launcher import GAP_BYTES, Job, Phase
from signbit.compiler.codegen import Buffer, Type, Value
from signbit.compiler.codegen.ir import f64
from signbit.compiler.kernels.context import Context
from signbit.compiler.kernels.layout import fill_zeros
from signbit.sizes import round_up


class Statistics:
    """`count` numbers for each channel, from zero. Each part of a phase has a share of its own."""

    def __init__(
        self,
        job: Job,
        phase: Phase,
        channels: int,
        count: int,
        element: Type = f64,
        combine: Callable[[Value, Value], Value] = Value.__add__,
    ) -> None:
        self._k, self._parts, self._count, self._combine = job.k, phase.parts, count, combine
        self._pitch = round_up(channels, COLUMNS)
        self._share_pitch = count * self._pitch + GAP_BYTES // element.bytes
        self._shares = job.work.reserve(element, self._share_pitch, job.threads)

    def clear(self, context: Context) -> None:
        fill_zeros(self._share(context.part), self._count * self._pitch)

    def include(self, context: Context, channel: Any, terms: list[Value]) -> None:
        for number, term in enumerate(terms):
            held = self._share(context.part).at(number * self._pitch + channel)
            held[0] = self._combine(held.load(0, COLUMNS), term.to(held.element))

    def totals(self, channel: Any) -> list[Value]:
        """For a later phase."""
        k = self._k
        totals = [k.variable(0, self._shares.element.vector(COLUMNS)) for _ in range(self._count)]
        for part in k.range(self._parts):
            for number, total in enumerate(totals):
                share = self._share(part).load(number * self._pitch + channel, COLUMNS)
                total.set(self._combine(total, share))
        return [total.get() for total in totals]

    def _share(self, part: Any) -> Buffer:
        return self._shares.at(part * self._share_pitch)
