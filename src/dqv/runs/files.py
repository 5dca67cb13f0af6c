"""Files that are whole or absent, and that tell when they are damaged or too new."""

import contextlib
import json
import os
import uuid
from collections.abc import Generator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
import xxhash

from dqv.core.errors import UsageError, WriteError

FORMAT = 2
PARTIAL = ".partial"


def write_atomically(path: Path, *pieces: Any) -> None:
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def users_file(path: str | Path) -> Generator[Path]:
    """For writing where the user said."""
    path = Path(path).expanduser()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield path
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}. Choose another path.") from None


@contextlib.contextmanager
def writing(step: int) -> Generator[None]:
    try:
        yield
    except OSError as error:
        raise WriteError(
            f"cannot write the run at step {step:,}: {error.strerror}. What it saved before is "
            "kept. Mend the cause, then go on from that."
        ) from error


def read_json(path: Path) -> dict[str, Any]:
    try:
        table = json.loads(path.read_bytes())
    except ValueError as error:
        raise damaged(path, error) from None
    if not isinstance(table, dict):
        raise damaged(path, "it holds no table")
    return table


def write_json(path: Path, data: Any) -> None:
    write_atomically(path, json.dumps(data).encode(), b"\n")


def write_arrays(path: Path, kind: str, arrays: dict[str, np.ndarray], facts: Any) -> None:
    # safetensors would write wrong data for an array that is not contiguous.
    arrays = {name: np.require(array, requirements="C") for name, array in arrays.items()}
    text = json.dumps(facts)
    header = {"kind": kind, "format": str(FORMAT), "facts": text, "hash": _hash(arrays, text)}
    write_atomically(path, safetensors.numpy.save(arrays, header))


def read_arrays(path: Path, kind: str) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The facts include the file's "format"."""
    with _opened(path, kind) as file:
        arrays, header = file.get_tensors(), file.metadata()
        if _hash(arrays, header["facts"]) != header["hash"]:
            raise damaged(path, "its contents do not match their checksum")
        return arrays, _facts(header)


def read_facts(path: Path, kind: str) -> dict[str, Any]:
    """Quickly, without checking them against the checksum."""
    with _opened(path, kind) as file:
        return _facts(file.metadata())


def check_format(path: Path, number: int) -> None:
    if number > FORMAT:
        raise UsageError(
            f"{path} has format {number}, and this dqv reads up to {FORMAT}. Upgrade dqv."
        )


@contextlib.contextmanager
def _opened(path: Path, kind: str) -> Generator[Any]:
    if not path.is_file():
        raise UsageError(f"there is no file {path}. Check the path.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            if header.get("kind") != kind:
                raise UsageError(f"{path} is not a {kind}. Give a file that dqv saved as one.")
            check_format(path, int(header["format"]))
            yield file
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error}. Check its permissions.") from None
    except (safetensors.SafetensorError, KeyError, ValueError, TypeError) as error:
        raise damaged(path, error) from None


def _facts(header: dict[str, str]) -> dict[str, Any]:
    return json.loads(header["facts"]) | {"format": int(header["format"])}


def damaged(path: Path, cause: object) -> UsageError:
    return UsageError(f"{path} is damaged ({cause}). Restore it from a copy.")


def _hash(arrays: dict[str, np.ndarray], text: str) -> str:
    digest = xxhash.xxh3_128(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.shape}{array.dtype}".encode() + array.tobytes())
    return digest.hexdigest()
