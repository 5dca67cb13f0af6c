"""Files that each released format wrote. They must keep opening; never regenerate them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import dqv
from dqv.runs.files import FORMAT
from dqv.runs.folder import SeedFolder

each_format = pytest.mark.parametrize(
    "folder",
    [Path(__file__).parent / f"data/format-{n}" for n in range(1, FORMAT + 1)],
    ids=lambda x: x.name,
)


@each_format
def test_models_give_the_values_that_they_gave_when_saved(folder):
    for name, expected in json.loads((folder / "values.json").read_text()).items():
        agent = dqv.Agent.load(folder / name)
        stack = agent.config.frame_stack
        ones = np.ones((stack,) * (stack > 1) + agent.observation_space.shape)
        np.testing.assert_allclose(
            [*agent.q_values(ones), agent.state_value(ones)], expected, atol=1e-5
        )


@each_format
@pytest.mark.parametrize("name", ["compiled", "host"])
def test_runs_resume_and_report(folder, name, tmp_path):
    run = shutil.copytree(folder / name, tmp_path / name)
    assert dqv.report(run)["final-scores"].rows[0][3] == 64
    (result,) = dqv.resume(run, 96)
    assert (result["step"], result["updates"]) == (96, (96 - 16) // 4)
    assert dqv.load_results(run).runs[0].metrics["step"].tolist() == [32, 64, 96]


@each_format
def test_a_saved_config_gives_the_settings_that_its_run_had(folder, command):
    saved = SeedFolder(folder / "compiled/seed-0")
    assert command(f"train --config {saved.config_file} --out again")[0] == 0
    assert SeedFolder(Path("again/seed-0")).config() == saved.config()
