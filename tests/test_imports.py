"""Imports point only up the list in docs/architecture.md."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src/dqv"
LAYERS = re.findall(
    r"^\| `(\w+)(?:/|\.py)` \|", (ROOT / "docs/architecture.md").read_text("utf-8"), re.M
)


def imported_layers(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{file} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        yield from (name.split(".")[1] for name in names if name.startswith("dqv."))


def test_the_list_has_the_whole_package():
    assert sorted(LAYERS) == sorted(x.stem for x in PACKAGE.glob("[a-z]*") if x.name != "py.typed")


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_before_it(layer):
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    files = [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]
    assert [
        (file.name, x) for file in files for x in imported_layers(file) if x not in allowed
    ] == []


def test_an_environments_worker_needs_no_jax():
    code = "import sys, dqv.envs.worker, dqv.envs.gymnasium_sources; print('jax' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b"False"
