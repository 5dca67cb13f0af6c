"""The report: one self-contained page, with its figures as PDF and its tables as CSV beside it."""

import base64
import io
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import matplotlib

from dqv.core.errors import UsageError
from dqv.reports import drawing
from dqv.reports.atari import against_published
from dqv.reports.blocks import Plot, Section, Table
from dqv.reports.learning import learning
from dqv.reports.policy_errors import policy_errors
from dqv.reports.results import Results, load_results
from dqv.reports.scores import comparison, final_scores
from dqv.reports.status import problems, tuning
from dqv.reports.values import values
from dqv.runs.files import write_atomically

_SECTIONS = (
    problems,
    final_scores,
    against_published,
    learning,
    comparison,
    values,
    policy_errors,
    tuning,
)


def report(
    *paths: str | Path,
    out: str | Path | None = None,
    baseline: str | None = None,
    targets: dict[str, float] | None = None,
) -> dict[str, Table]:
    """Analyse runs and studies, and return the tables by name. With `out`, write the page too."""
    if out is not None and Path(out).suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"a report is a web page, so {out} must end in .html.")
    results = load_results(*paths).with_choices(baseline, targets or {})
    with matplotlib.rc_context(drawing.STYLE):
        colours = drawing.colours_for(results.labels)
        sections = [x for make in _SECTIONS if (x := make(results, colours)).blocks or x.warnings]
        if out is not None:
            try:
                _write(Path(out).expanduser(), results, sections)
            except OSError as error:
                raise UsageError(f"cannot write {out}: {error.strerror}. Choose another.") from None
    return {x.name: x for section in sections for x in section.blocks if isinstance(x, Table)}


def _write(out: Path, results: Results, sections: list[Section]) -> None:
    folder = out.with_name(f"{out.stem}-files")
    folder.mkdir(parents=True, exist_ok=True)

    def view(block: Table | Plot) -> dict[str, Any]:
        if isinstance(block, Table):
            name, kind, data = f"{block.name}.csv", "text/csv", block.to_csv().encode("utf-8-sig")
            used = [
                i
                for i in range(len(block.columns))
                if any(row[i] is not None for row in block.rows)
            ]
            shown: dict[str, Any] = {
                "columns": [
                    (block.columns[i], any(isinstance(row[i], str) for row in block.rows))
                    for i in used
                ],
                "rows": [[_formatted(row[i]) for i in used] for row in block.rows],
            }
        else:
            name, kind, data = f"{block.name}.pdf", "application/pdf", _rendered(block, "pdf")
            shown = {"image": _data_address("image/svg+xml", _rendered(block, "svg"))}
        write_atomically(folder / name, data)
        return {
            "caption": block.caption,
            "file": name,
            "download": _data_address(kind, data),
            **shown,
        }

    source = resources.files("dqv.reports").joinpath("page.html").read_text("utf-8")
    template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(source)
    titles = (
        results.titles if len(results.titles) <= 4 else [f"{len(results.titles)} runs and studies"]
    )
    page = template.render(
        title=", ".join(titles),
        results=results,
        sections=[(section, [view(block) for block in section.blocks]) for section in sections],
    )
    write_atomically(out, page.encode())


def _rendered(plot: Plot, extension: str) -> bytes:
    data = io.BytesIO()
    plot.figure.savefig(data, format=extension)
    return data.getvalue()


def _data_address(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def _formatted(cell: Any) -> str:
    if cell is None or isinstance(cell, str):
        return cell or ""
    return (
        f"{cell:,.0f}" if 1_000 <= abs(cell) < 1e12 else f"{cell:.{4 if abs(cell) >= 10 else 3}g}"
    )
