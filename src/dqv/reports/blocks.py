"""What a report is made of."""

import csv
import io
from dataclasses import dataclass, field
from typing import Any

from matplotlib.figure import Figure


@dataclass
class Table:
    name: str  # of its file
    caption: str
    columns: list[str]
    rows: list[list[Any]]

    def to_csv(self) -> str:
        text = io.StringIO()
        csv.writer(text).writerows([[_inert(x) for x in row] for row in [self.columns, *self.rows]])
        return text.getvalue()


@dataclass
class Plot:
    name: str
    caption: str
    figure: Figure


@dataclass
class Section:
    title: str
    blocks: list[Table | Plot]
    warnings: list[str] = field(default_factory=list)


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell
