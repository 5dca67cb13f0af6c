import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from dqv.settings.schema import SETTINGS
from dqv.studies.cells import make_cells
from dqv.studies.study_file import read_study

ROOT = Path(__file__).parents[1]

# In CI the test runs regardless, so that a missing package fails it.
needs_stable_baselines3 = pytest.mark.skipif(
    importlib.util.find_spec("stable_baselines3") is None and os.environ.get("CI") != "true",
    reason='needs Stable-Baselines3: pip install -e ".[peers]"',
)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/own-environment.md",
        pytest.param("docs/from-sb3.md", marks=needs_stable_baselines3),
    ],
)
def test_a_pages_examples_run_from_top_to_bottom(page, tmp_path):
    examples = blocks(page, "python")
    assert examples
    (tmp_path / "page.py").write_text("\n".join(examples))
    result = subprocess.run(
        [sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


def test_the_example_study_is_valid(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    (tmp_path / "study.toml").write_text(blocks("docs/studies.md", "toml")[0])
    assert len(make_cells(read_study(tmp_path / "study.toml"), tmp_path)) == 4 * 2 * 2


def test_the_tables_of_the_findings_follow_from_their_data():
    printed = subprocess.check_output(
        [sys.executable, "-X", "utf8", ROOT / "findings/compare.py"], encoding="utf-8"
    )
    tables, page = printed.strip().split("\n\n"), (ROOT / "docs/findings.md").read_text("utf-8")
    assert len(tables) == 10
    assert [table for table in tables if table not in page] == []


def test_every_setting_is_documented():
    page = (ROOT / "docs/settings.md").read_text("utf-8")
    assert [name for name in SETTINGS if f"`{name}`" not in page] == []


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda x: x.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
