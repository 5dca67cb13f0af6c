"""metrics.jsonl: a row of JSON a line."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from dqv.runs.files import damaged

Row = dict[str, Any]


def read_rows(file: Path) -> list[Row]:
    """The rows so far, without a last one that was cut short."""
    try:
        *lines, unended = (file.read_text("utf-8-sig") if file.exists() else "").split("\n")
        if unended.rstrip().endswith("}"):
            lines.append(unended)
        rows = json.loads(f"[{','.join(line for line in lines if line.strip())}]")
    except ValueError as error:
        raise damaged(file, error) from None
    if not all(isinstance(row, dict) and "step" in row for row in rows):
        raise damaged(file, "a row has no step")
    return rows


def encoded(rows: Iterable[Row]) -> bytes:
    return "".join(f"{json.dumps(row)}\n" for row in rows).encode()
