"""study.json: which folders make up the study as it was last run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dqv.core.errors import UsageError
from dqv.runs.files import FORMAT, check_format, damaged, read_json, write_json
from dqv.runs.folder import STUDY_FILE, SeedFolder
from dqv.studies.cells import Cell
from dqv.studies.study_file import Study


def read_index(out: Path) -> dict[str, Any]:
    index = read_json(out / STUDY_FILE)
    if lost := {"format", "name", "description", "baseline", "targets", "cells"} - index.keys():
        raise damaged(out / STUDY_FILE, f"it has no {min(lost)}")
    check_format(out / STUDY_FILE, index["format"])
    return index


def listed_runs(out: Path, index: dict[str, Any]) -> set[Path]:
    return {
        SeedFolder.of(out / cell["folder"], seed).path
        for cell in index["cells"]
        for seed in cell["seeds"] + cell["tuning_seeds"]
    }


def check_is_same_study(out: Path, design: Study, cells: Sequence[Cell]) -> None:
    """An edited study may replace its earlier runs in reports. Another study may not."""
    if not (out / STUDY_FILE).exists():
        return
    index = read_index(out)
    seeds = design.seeds + design.tuning_seeds
    ours = {cell.seed_folder(seed).path for cell in cells for seed in seeds}
    hidden = [run for run in listed_runs(out, index) - ours if run.exists()]
    theirs = {(cell["label"], cell["env"]) for cell in index["cells"]}
    overlaps = any((cell.label, cell.plan.config.env) in theirs for cell in cells)
    if hidden and not (index["name"] == design.name and overlaps):
        raise UsageError(
            f"{out} holds another study, {index['name']!r}, which this one would hide. Choose "
            "another folder. `dqv report` takes several."
        )


def write_index(out: Path, design: Study, cells: Sequence[Cell], chosen: Sequence[Cell]) -> None:
    reported = {cell.folder for cell in chosen}
    entries = [
        {
            "label": cell.label,
            "point": cell.point,
            "folder": cell.folder.relative_to(out).as_posix(),
            "env": cell.plan.config.env,
            "seeds": design.seeds if cell.folder in reported else [],
            "tuning_seeds": design.tuning_seeds,
        }
        for cell in cells
    ]
    facts = {key: getattr(design, key) for key in ("name", "description", "baseline", "targets")}
    write_json(out / STUDY_FILE, {"format": FORMAT, **facts, "cells": entries})
