"""Putting off Ctrl-C and SIGTERM until the run can stop with nothing lost."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, after a checkpoint was written."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collect signals' numbers in a list instead of stopping. A second Ctrl-C stops at once."""
    received: list[int] = []

    def note(number: int, _frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, note))
        yield received
