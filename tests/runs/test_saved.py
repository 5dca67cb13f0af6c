"""Taking up a saved run or its settings."""

import functools
import json

import pytest

import dqv
from dqv.rules import rdq
from dqv.runs.parts import part_name, saved_env_kwargs
from dqv.runs.run_settings import read_run_settings
from dqv.runs.saved import saved_plan
from dqv.settings import Config
from toys import SMALL, HostCounter, ReusingCounter, saved_run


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
    assert (
        saved_plan(folder, 0, {}, again, None, None, None).config
        == read_run_settings(folder).config
    )
    with pytest.raises(ZeroDivisionError):
        dqv.resume("run", env=again)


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
    assert saved_plan(folder, 0, {}, None, None, None, None).eval_source.time_limit == 200


def test_an_evaluation_environment_without_an_id_must_be_passed_again(command):
    saved_run("Counter-v0", ReusingCounter)
    with pytest.raises(dqv.UsageError, match="Pass eval_env again"):
        dqv.resume("run")


def test_a_rules_arguments_are_part_of_its_name():
    assert part_name(functools.partial(rdq, beta=0.1)) == ("dqv.rules:rdq(beta=0.1)", True)
    assert part_name(functools.partial(rdq, beta=object())) == ("dqv.rules:rdq(...)", False)
