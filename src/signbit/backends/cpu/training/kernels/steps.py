"""The optimisers' steps, each one pass over a parameter. `signbit.optim.rules` is their oracle."""

import math
import struct
from typing import Any, NamedTuple

from signbit.backends.cpu.training.kernels.vectors import ap2, flat, magnitude
from signbit.backends.cpu.training.launcher import Job
from signbit.compiler.codegen import Buffer, Builder, Value
from signbit.compiler.codegen.ir import f32, pointer, u8, u64


class Coefficients(NamedTuple):
    """A step's numbers. The kernel takes them as float32, in this order."""

    rate: Any  # with the scale and the bias correction in it
    first_share: Any  # 1 - beta1, or Bop's adaptivity
    second_decay: Any = 0.0  # beta2
    second_share: Any = 0.0
    second_scale: Any = 0.0  # the bias correction of the square root
    eps: Any = 0.0  # or Bop's threshold
    shrink: Any = 1.0  # weight decay


# A parameter's row in a table: where it, its gradient and its two moments lie, its size, and those.
ROW = struct.Struct(f"5Q{len(Coefficients._fields)}f0Q")


def step(job: Job, rule: str, clips: bool) -> None:
    """Takes a table and its length. The job's samples are the elements of all the parameters."""
    k, table, length = job.k, job.tensor(u8), job.integer()
    for context in job.phase(1, job.samples):
        for index in k.range(length):
            row = table.at(index * ROW.size).view(u64)
            parameter, gradient, first, second = (
                Buffer(row.view(pointer)[cell], f32) for cell in range(4)
            )
            c = Coefficients(*(row.at(5).view(f32)[n] for n in range(len(Coefficients._fields))))
            for start, lanes in flat(context, row[4]):
                w, g, m = (buffer.load(start, lanes) for buffer in (parameter, gradient, first))
                m = first[start] = m + (g - m) * c.first_share
                if rule == "bop":
                    w = _bop(k, c, w, m)
                else:
                    spread, second[start] = _SPREADS[rule](k, c, g, second.load(start, lanes))
                    w = w * c.shrink - m / spread * c.rate
                # In this order of operands, NaN stays NaN.
                parameter[start] = k.min(1, k.max(-1, w)) if clips else w


def _adam(k: Builder, c: Coefficients, g: Value, v: Value) -> tuple[Value, Value]:
    v = v * c.second_decay + g * g * c.second_share
    return k.sqrt(v) * c.second_scale + c.eps, v


def _shift_adamax(k: Builder, c: Coefficients, g: Value, u: Value) -> tuple[Value, Value]:
    u = k.max(u * c.second_decay, magnitude(g))
    return ap2(u + c.eps), u


def _bop(k: Builder, c: Coefficients, w: Value, m: Value) -> Value:
    sign = k.select(w >= 0, 1, -1, f32)
    return k.select(magnitude(m) < math.inf, k.select(sign * m > c.eps, 0 - sign, sign), math.nan)


_SPREADS = {"adam": _adam, "shift_adamax": _shift_adamax}
