"""Settings for a whole process. Only dqv's own make them: the command, and a study's workers."""

import contextlib
import os
import re
import warnings
from pathlib import Path
from typing import Any

import jax
import platformdirs

from dqv.core import machine

_CACHE_BYTES = 512 * 2**20
_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '(\w+)'")


def take_over(cores: int | None = None, use_gpu: bool = True) -> None:
    """Call this before JAX starts. What the user set through environment variables stays."""
    os.environ[machine.CORES_VARIABLE] = str(cores or machine.usable_cores())
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # runs can share a card
    if not use_gpu:
        jax.config.update("jax_platforms", "cpu")
    if jax.config.values["jax_compilation_cache_dir"] is None:
        _use_cache(platformdirs.user_cache_path("dqv"))


def _use_cache(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _prune(folder)
    except OSError:
        return  # a run works without it
    jax.config.update("jax_compilation_cache_dir", str(folder))
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    show = warnings.showwarning

    def mend_or_show(message: Any, *details: Any, **more: Any) -> None:
        """JAX never replaces an entry that a kill cut short. It writes anew one that is gone."""
        if not (unreadable := _UNREADABLE.match(str(message))):
            return show(message, *details, **more)
        for entry in folder.glob(f"{unreadable[1]}-*"):
            with contextlib.suppress(OSError):
                entry.unlink()

    warnings.showwarning = mend_or_show  # ty: ignore[invalid-assignment]


def _prune(folder: Path) -> None:
    """Keep the entries that were used last. JAX's own limit breaks on an entry cut short."""
    entries = [(entry.stat(), entry) for entry in folder.glob("*-cache")]
    total = 0
    for status, entry in sorted(entries, key=lambda pair: pair[0].st_atime, reverse=True):
        total += status.st_size
        if total > _CACHE_BYTES:
            entry.unlink(missing_ok=True)
