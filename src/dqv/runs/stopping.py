"""Ctrl-C and SIGTERM as a request to save and stop."""

import contextlib
import signal
import threading
from collections.abc import Generator
from types import FrameType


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
    numbers = (signal.SIGINT, signal.SIGTERM) if may_listen else ()
    before = {number: signal.signal(number, request) for number in numbers}
    try:
        yield stop
    except (EOFError, ConnectionError):
        if not received:  # otherwise the signal also ended the environments' worker processes
            raise
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if received:
        raise KeyboardInterrupt if received[0] == signal.SIGINT else SystemExit(128 + received[0])
