"""New settings for an agent that has learned already."""

import dataclasses
import json
import shutil
import tomllib
from pathlib import Path

import jax
import numpy as np
import pytest

import dqv
from dqv.runs.plan import make_plan
from dqv.runs.stored_names import stored_leaves
from dqv.settings import changes
from dqv.settings.schema import SETTINGS
from toys import SMALL, CompiledCue, agent_weights, snapshot

FLAGS = "--env CartPole-v1 --total-timesteps 400 --learning-starts 40 --final-eval-episodes 1"


def recorded(run):
    file = tomllib.loads(Path(run, "seed-0/config.toml").read_text("utf-8"))
    return [tuple(change.values()) for change in file["origin"]["changes"]]


def test_a_resume_takes_a_rate_that_holds_from_its_step(command):
    command(f"train {FLAGS} --weight-averaging 0 --out run")
    before = agent_weights(dqv.Agent.load("run"))
    shutil.copytree("run/seed-0/checkpoint", "checkpoint")
    assert command("resume run --total-timesteps 800 --learning-rate 1e-12")[0] == 0
    assert recorded("run") == [
        (400, "learning_rate", 1e-3, 1e-12),
        (400, "learning_rate_halving_steps", 100_000, 0),
        (400, "value_learning_rate", 1e-3, 1e-12),
    ]
    after, count = dqv.Agent.load("run"), dqv.Agent.load("run").weight_count
    np.testing.assert_allclose(agent_weights(after)[:count], before[:count], atol=1e-6)

    # As after a kill before the next checkpoint
    shutil.rmtree("run/seed-0/checkpoint")
    shutil.copytree("checkpoint", "run/seed-0/checkpoint")
    agent = dqv.Agent.resume("run", gamma=0.9).learn(16)
    assert (agent.config.learning_rate, agent.config.gamma) == (1e-12, 0.9)
    assert recorded("run")[3:] == [(400, "gamma", 0.99, 0.9)]


def test_what_cannot_change_is_refused_by_name_and_changes_nothing(command):
    command(f"train {FLAGS} --out run")
    before = snapshot("run")
    for line, message in [
        ("resume run --total-timesteps 800 --buffer-size 9", "buffer_size cannot change"),
        ("resume run --total-timesteps 800 --values quantile", "values cannot change"),
        ("resume run --gama 0.9", "--gamma"),
        ("train --from run --hidden-sizes 8 --out new", "hidden_sizes cannot change"),
        ("train --from run --env Acrobot-v1 --out new", "was made for observations"),
        ("train --from missing --out new", "missing"),
    ]:
        code, _, error = command(line)
        assert (code, message in error) == (2, True), error
    assert (snapshot("run"), Path("new").exists()) == (before, False)


def test_every_seed_of_a_run_from_a_model_begins_with_it(command):
    command(f"train {FLAGS} --out old")
    flags = "--learning-rate 1e-12 --buffer-size 999 --seeds 0 1"
    assert command(f"train --from old --out new {flags}")[0] == 0
    old, new = dqv.Agent.load("old"), dqv.Agent.load("new/seed-1")
    count = old.weight_count
    np.testing.assert_allclose(agent_weights(new)[:count], agent_weights(old)[:count], atol=1e-6)
    assert (0, "buffer_size", 200_000, 999) in recorded("new")

    # Neither of these has the first model, so neither may start from fresh weights.
    assert "--from" in command("train --config new/seed-0/config.toml --out again")[2]
    shutil.rmtree("new/seed-0/checkpoint")
    for name in "model.safetensors", "result.json":
        Path("new/seed-0", name).unlink()
    assert "no checkpoint" in command("resume new/seed-0")[2]


def test_a_loaded_agent_plays_well_from_its_first_step(tmp_path):
    env, path = CompiledCue(), tmp_path / "model"
    dqv.Agent("dqn", env, eval_interval=0).learn(20_000).save(path)

    def first_return(**settings):
        agent = dqv.Agent.load(path, env, exploration_repeat=1, **settings).learn(2_000)
        return agent.metrics[0]["charts/episodic_return"]

    assert first_return() > 4.7  # of 5
    assert first_return(exploration_initial_eps=1) < 3


@pytest.mark.parametrize("agent", ["rainbow", "pqn"])
def test_no_setting_that_may_change_on_resume_shapes_a_checkpoint(agent):
    def shapes(plan):
        state = jax.eval_shape(plan.algorithm.initial_state, plan.start(plan.outline()))
        return jax.tree.structure(state), stored_leaves(state)

    plan = make_plan(CompiledCue(), {**SMALL, "agent": agent})
    fixed = {*changes._OF_THE_MODEL, *changes._OF_THE_CHECKPOINT}
    if agent == "pqn":
        fixed |= {*changes._OF_A_ROLLOUT, "n_steps", "extra_updates_until"}
    others = {
        name: {int: value + 1, float: value / 2 + 0.25}[field.type]
        for name, field in SETTINGS.items()
        if name not in fixed and field.type in (int, float)
        for value in [getattr(plan.config, name)]
    }
    changed = changes.for_resuming(plan.settings, others, 0)
    assert shapes(dataclasses.replace(plan, settings=changed)) == shapes(plan)


@pytest.mark.parametrize(("steps", "left"), [(240, 0.3), (840, 0)])
def test_a_loaded_agent_takes_along_what_is_left_of_its_penalty(steps, left, tmp_path):
    env, settings = CompiledCue(), SMALL | {"conservatism": 0.4, "conservative_steps": 800}
    dqv.Agent("dqn", env, **settings).learn(steps).save(tmp_path / "model")
    config = dqv.Agent.load(tmp_path / "model", env).learn(16).config
    assert (config.conservatism, config.n_steps) == (pytest.approx(left), 3)


def test_an_evaluation_takes_other_arguments_for_the_environment(command):
    command(f"train {FLAGS.replace('CartPole-v1', 'toys:Counter-v0')} --agent dqn --out run")
    _, output, _ = command("eval run --env-kwargs max_episode_steps=1 --episodes 2 --json")
    assert json.loads(output)["returns"] == [1, 1]
