"""Taking up a saved run or its settings."""

import dataclasses
import functools
import json
from pathlib import Path

import gymnasium
import pytest

import dqv
from dqv.rules import rdq
from dqv.runs import migrations
from dqv.runs.folder import SeedFolder
from dqv.runs.parts import part_name, saved_env_kwargs
from dqv.runs.plan import make_plan
from dqv.runs.saved import saved_plan
from dqv.settings import Config, presets
from dqv.settings.file import read_settings
from toys import SMALL, HostCounter, ReusingCounter

FORMAT_1 = Path(__file__).parent / "data/format-1"
PAPER = {"env": "PongDeterministic-v4", "preset": "dueling-paper"}


def saved_run(env, eval_env=None, **settings):
    return SeedFolder.create(Path("run"), make_plan(env, settings, eval_env).settings)


@pytest.mark.parametrize(
    ("chosen", "changes"),
    [
        ({"agent": "prioritized-dueling"}, {"agent": "dqv", "learning_rate": 0.5}),
        ({"agent": "dqn", "replay": "proportional", "max_grad_norm": 10}, {"agent": "ddqn"}),
        ({"agent": "dueling", "max_grad_norm": 3}, {"agent": "rdq"}),
        ({"replay": "rank", "priority_alpha": 0.1}, {"replay": "proportional"}),
        ({**PAPER, "agent": "prioritized-dueling"}, {"agent": "dueling"}),
        ({"env": "Counter-v0", "env_kwargs": {"poison_at": 2}}, {"env": "toys:Counter-v0"}),
        ({"gamma": 0.5}, {"env": "PongDeterministic-v4"}),
        ({"env": "MinAtar/Breakout-v1", "n_steps": 2}, {"env": "Acrobot-v1", "agent": "dueling"}),
        ({"env": "PongDeterministic-v4", "agent": "dqn", "max_grad_norm": 0}, {"agent": "dueling"}),
    ],
)
def test_a_saved_config_with_changes_equals_its_first_settings_with_them(chosen, changes, command):
    chosen = {"env": "CartPole-v1", **chosen}
    saved = read_settings(saved_run(**chosen).config_file)
    expected = make_plan(None, chosen | changes).config
    assert make_plan(None, changes, file=saved).config == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--env Acrobot-v1 --rule dqv.rules:dqn", "cannot go on with Acrobot-v1"),
        ("--rule dqv.rules:ddqn", "cannot go on with dqv.rules:ddqn"),
    ],
)
def test_a_run_cannot_be_resumed_as_another(command, flags, message):
    folder = saved_run("CartPole-v1", agent="dqn", rule="dqv.rules:dqn")
    before = folder.config_file.read_bytes()
    code, _, error = command(f"resume run {flags}")
    assert (code, message in error, folder.config_file.read_bytes()) == (2, True, before)


@pytest.mark.parametrize("first", ["Counter-v0", HostCounter])
@pytest.mark.parametrize("again", ["toys:Counter-v0", HostCounter])
def test_an_environment_that_is_passed_again_gets_its_saved_arguments(command, first, again):
    folder = saved_run(first, num_envs=1, env_kwargs={"poison_at": 1, "poison": "exception"})
    assert saved_plan(folder, again, None, None, None).config == folder.config()
    with pytest.raises(ZeroDivisionError):
        dqv.resume("run", env=again)


def test_a_saved_config_leaves_its_environments_settings_behind_for_an_object(command):
    file = saved_run("FrozenLake-v1", env_kwargs={"is_slippery": False}).config_file
    config = make_plan(lambda: gymnasium.make("CartPole-v1"), {}, file=read_settings(file)).config
    assert (config.env_kwargs, config.eval_max_steps) == ({}, 500)


def test_a_saved_agent_is_evaluated_where_its_run_was(command):
    training = {
        "env_kwargs": {"sutton_barto_reward": True},
        "total_timesteps": 16,
    }  # falling pays -1
    dqv.train("dqn", "CartPole-v1", eval_env="CartPole-v1", out="run", **training, **SMALL)
    assert json.loads(command("eval run --json")[1])["mean_return"] > 5
    assert dqv.Agent.load("run").evaluate().mean_return > 5


def test_saved_arguments_go_only_where_they_belong():
    config = Config(env="Counter-v0", env_kwargs={"poison_at": 2, "poison": "reward"})
    for env in "CartPole-v1", HostCounter(), lambda: HostCounter():
        assert saved_env_kwargs(config.to_dict(), env) == {}
    for env in "toys:counter-v0", HostCounter:
        assert saved_env_kwargs(config.to_dict(), env) == config.env_kwargs
    own = functools.partial(HostCounter, poison_at=9)
    assert saved_env_kwargs(config.to_dict(), own) == {"poison": "reward"}


def test_a_loaded_model_plays_with_its_saved_arguments(tmp_path):
    poisoned = {"poison_at": 2, "poison": "exception"}
    dqv.Agent("dqn", HostCounter, env_kwargs=poisoned).save(tmp_path / "m")
    with pytest.raises(ZeroDivisionError):
        dqv.Agent.load(tmp_path / "m", HostCounter).evaluate(1)


def test_a_resumed_run_evaluates_where_it_did_before(command):
    folder = saved_run("CartPole-v1", "CartPole-v0")
    assert saved_plan(folder, None, None, None, None).eval_source.time_limit == 200


def test_an_evaluation_environment_without_an_id_must_be_passed_again(command):
    saved_run("Counter-v0", ReusingCounter)
    with pytest.raises(dqv.UsageError, match="Pass eval_env again"):
        dqv.resume("run")


def test_a_rules_arguments_are_part_of_its_name():
    assert part_name(functools.partial(rdq, beta=0.1)) == ("dqv.rules:rdq(beta=0.1)", True)
    assert part_name(functools.partial(rdq, beta=object())) == ("dqv.rules:rdq(...)", False)


@pytest.mark.parametrize("format_1", [False, True])
def test_a_config_without_any_one_line_trains_the_agent_that_is_asked_for(command, format_1):
    lines = saved_run("CartPole-v1").config_file.read_text().splitlines()
    if format_1:
        lines = (FORMAT_1 / "compiled/seed-0/config.toml").read_text().splitlines()
    for index, line in enumerate(lines):
        if " = " in line and not line.endswith("[") and not line.startswith("env "):
            Path("cut.toml").write_text("\n".join(lines[:index] + lines[index + 1 :]))
            file = migrations.settings_file(read_settings(Path("cut.toml")))
            config = make_plan(None, {"agent": "ddqn"}, file=file).config
            assert (config.rule, config.network) == ("ddqn", "single"), line


@pytest.mark.parametrize("saved", [False, True])
def test_a_rate_that_was_chosen_for_v_stays(command, saved):
    file = Path("own.toml")
    file.write_text("env = 'CartPole-v1'\nlearning_rate = 1e-3\nvalue_learning_rate = 1e-3")
    if saved:
        file = saved_run("CartPole-v1", learning_rate=1e-3, value_learning_rate=1e-3).config_file
    dqv.train(config=file, learning_rate=1e-4, total_timesteps=16, out="again", **SMALL)
    config = dqv.Agent.load("again").config
    assert (config.learning_rate, config.value_learning_rate) == (1e-4, 1e-3)


def test_a_saved_config_keeps_its_values_after_a_preset_changes_unless_edited(command, monkeypatch):
    folder = saved_run("CartPole-v1")
    expected = dataclasses.replace(folder.config(), gamma=0.5)
    text = folder.config_file.read_text().replace("gamma = 0.99", "gamma = 0.5", 1)
    folder.config_file.write_text(text)
    monkeypatch.setitem(presets.PRESETS["fast"], "vector", {"batch_size": 7})
    assert make_plan(None, {}, file=read_settings(folder.config_file)).config == expected
