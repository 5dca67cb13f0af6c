"""The signals that end a process, and that a run can catch in order to save first."""

import signal

_NAMES = "SIGINT SIGTERM SIGHUP SIGQUIT SIGUSR1 SIGUSR2 SIGXCPU SIGALRM SIGPWR SIGBREAK"
STOP_SIGNALS: list[signal.Signals] = [
    getattr(signal, name) for name in _NAMES.split() if hasattr(signal, name)
]
