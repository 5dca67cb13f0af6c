"""A signal that would end the process, as a request to save and stop first."""

import contextlib
import signal
import threading
from collections.abc import Generator
from types import FrameType

from dqv.core.errors import WorkerDiedError
from dqv.core.signals import STOP_SIGNALS


@contextlib.contextmanager
def stop_requests() -> Generator[threading.Event]:
    """An event that a signal sets. On leaving, the signal has its usual effect.

    A second Ctrl-C interrupts at once.
    """
    stop, received = threading.Event(), list[int]()

    def request(number: int, _: FrameType | None) -> None:
        if received and number == signal.SIGINT:
            raise KeyboardInterrupt
        received.append(number)
        stop.set()

    may_listen = threading.current_thread() is threading.main_thread()
    numbers = filter(_would_end_the_run, STOP_SIGNALS) if may_listen else ()
    before = {int(number): signal.signal(number, request) for number in numbers}
    try:
        yield stop
    except EOFError, ConnectionError, WorkerDiedError:
        if not received:  # otherwise the signal also ended the environments' processes
            raise
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if received:
        number = received[0]
        if callable(before[number]):
            signal.raise_signal(number)
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


def _would_end_the_run(number: signal.Signals) -> bool:
    """An ignored signal stays so, as under nohup. The rarer ones may have been put to other use."""
    handler = signal.getsignal(number)
    if callable(handler):
        return number in (signal.SIGINT, signal.SIGTERM)
    return handler == signal.SIG_DFL
