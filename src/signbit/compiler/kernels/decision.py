"""Which class a stream reports after each window, by the rule that `Sliding` states.

Its memory is words that start as zeros: the four below, and then each class's earlier scores.
"""

import math

from signbit.compiler.codegen import Builder, Function, Target
from signbit.compiler.codegen.ir import f32, u32
from signbit.graph.stream import Sliding

# One more than the class to report now, or 0; the same for the last one; windows left to pause;
# and whether there has been a window.
REPORT, _LAST, _PAUSE, _HAS_BEGUN, _HISTORY = range(5)


def memory_words(sliding: Sliding, classes: int) -> int:
    return _HISTORY + classes * max(0, sliding.smoothing - 1)


def decide(target: Target, name: str, sliding: Sliding, classes: int, is_sound: bool) -> Function:
    """A function of a window's scores, which it replaces by their recent means, and the memory.

    Sound begins in silence, which favours no class. A series' first window stands for those before.
    """
    k, kept = Builder(target, name, exported=True), sliding.smoothing - 1
    scores, memory = k.buffer_parameter(f32), k.buffer_parameter(u32)
    if not sliding.smoothing:
        memory[REPORT] = 1
        return k.function

    best, second = (k.variable(-math.inf, f32) for _ in range(2))
    leader = k.variable(0, u32)
    for index in k.range(classes):
        history = memory.at(_HISTORY + index * kept).view(f32)
        recent = [scores[index], *(history[age] for age in range(kept))]
        if not is_sound:
            recent[1:] = [k.select(memory[_HAS_BEGUN].equals(0), recent[0], x) for x in recent[1:]]
        for age in range(kept):
            history[age] = recent[age]
        mean = scores[index] = sum(recent[1:], recent[0]) * (1 / sliding.smoothing)
        second.set(k.max(second, k.min(mean, best)))
        leader.set(k.select(mean > best, k.typed(index + 1, k.index).to(u32), leader))
        best.set(k.max(best, mean))

    if not is_sound:
        memory[_HAS_BEGUN] = 1
    memory[REPORT], pause = 0, memory[_PAUSE]
    memory[_PAUSE] = k.max(pause, 1) - 1
    for index in sliding.quiet:
        with k.when(leader.equals(index + 1)):
            memory[_LAST] = leader
    is_clear = best - second >= sliding.margin
    with k.when(is_clear & pause.equals(0) & leader.differs(memory[_LAST])):
        memory[REPORT] = memory[_LAST] = leader
        memory[_PAUSE] = sliding.pause
    return k.function
