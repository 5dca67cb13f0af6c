"""A study never passes off old results as new, and never hides another."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import dqv
from toys import SMALL, snapshot

SETTINGS = "".join(f"{name} = {json.dumps(value)}\n" for name, value in SMALL.items())
FILES = {
    "prices.py": "PRICE = 1\n",
    "shop.py": """
import os, pathlib, gymnasium

class Shop(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        from prices import PRICE
        if (doom := pathlib.Path("doom")).exists():
            doom.unlink()
            os._exit(9)
        return 0, 5 * PRICE, True, False, {}

gymnasium.register("Shop-v0", Shop)
""",
    "my_rules.py": """
import functools, dqv
SHARE = 0.5

def shrunk(t, online, frozen, bonus):
    return dqv.Targets(q=SHARE * t.r_t + bonus)

mine = functools.partial(shrunk, bonus=1.0)
""",
    "study.toml": f"""envs = ["shop:Shop-v0"]
seeds = [0]
variants.mine = {{ agent = "dqn", rule = "my_rules:mine" }}
[settings]
total_timesteps = 64
{SETTINGS}""",
}


def study(file="study.toml"):
    """In a process of its own, which imports the files as they are now."""
    line = [sys.executable, "-B", "-m", "dqv", "study", file, "--out", "out"]
    result = subprocess.run(line, capture_output=True, text=True)
    return result.returncode, result.stdout + result.stderr


def change(file, old, new):
    text = Path(file).read_text()
    assert old in text
    Path(file).write_text(text.replace(old, new))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for name, text in FILES.items():
            Path(name).write_text(text)
        Path("doom").touch()
        outcome = study()
    return outcome, {path.relative_to(folder): data for path, data in snapshot(folder).items()}


@pytest.fixture
def again(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path, data in finished[1].items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


def test_a_run_whose_worker_died_is_taken_up_again(finished):
    code, output = finished[0]
    assert (code, "1 runs finished, 0 skipped, 0 failed" in output) == (0, True)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("shop.py", "5 * PRICE", "500 * PRICE", "module shop has changed"),
        ("prices.py", "1", "100", "module prices has changed"),
        ("my_rules.py", "0.5", "0.6", "what the rule computes has changed"),
        ("my_rules.py", "bonus=1.0", "bonus=-1.0", "what the rule computes has changed"),
    ],
)
def test_changed_code_is_noticed(again, file, old, new, message):
    change(file, old, new)
    change("study.toml", "seeds = [0]", "seeds = [0, 1]")
    before, (code, output) = snapshot("out"), study()
    assert (code, message in output, snapshot("out")) == (2, True, before)


def test_what_changes_no_result_repeats_no_run(again):
    change("shop.py", "class Shop", "# A comment\nclass Shop")
    change("my_rules.py", "SHARE = 0.5", "SHARE = 0.5\nOTHER = 1")
    change("study.toml", "log_interval = 200", "log_interval = 100\ncheckpoint_seconds = 60")
    assert "0 runs finished, 1 skipped" in study()[1]


@pytest.mark.parametrize("name", ["other.toml", "study.toml"])
def test_a_second_study_does_not_hide_the_first(again, name):
    Path(name).write_text(
        'agents = ["dqn"]\nenvs = ["CartPole-v1"]\nseeds = [0]\n[settings]\ntotal_timesteps = 64'
    )
    before = snapshot("out")
    with pytest.raises(dqv.UsageError, match="holds another study"):
        dqv.study(name, "out")
    assert snapshot("out") == before
