"""Every named agent, on every family and with its paper's settings."""

import re
from pathlib import Path

import jax
import numpy as np
import pytest

import dqv
from dqv.runs.plan import make_plan
from stored_envs import Mixed

LATER = {
    "c51": "c51-paper",
    "qr-dqn": "qr-dqn-paper",
    "iqn": "iqn-paper",
    "rainbow": "rainbow-paper",
    "btr": "btr-paper",
    "pqn": "pqn-paper",
    "dqv-lambda": "pqn-paper",
}


def assert_a_round_can_be_traced(plan):
    algorithm = plan.algorithm
    state = jax.eval_shape(algorithm.initial_state, plan.start(plan.outline()))
    assert jax.eval_shape(algorithm.learn, state, np.int32(0)) == state


@pytest.mark.parametrize("name", LATER)
def test_an_agent_fits_images_dicts_masks_and_its_papers_preset(name):
    assert_a_round_can_be_traced(make_plan(Mixed, {"agent": name}))
    assert_a_round_can_be_traced(make_plan("ALE/Pong-v5", {"agent": name, "preset": LATER[name]}))


@pytest.mark.parametrize(
    ("name", "weights"),
    [
        ("c51", 1_684_128 + 513 * 6 * 51),
        ("qr-dqn", 1_684_128 + 513 * 6 * 201),
        ("iqn", 1_687_206 + 65 * 3_136),
        ("rainbow", 77_984 + 2 * (2 * 3_137 * 512 + 513 * 7 * 51)),
        ("pqn", 1_687_206 + 2 * (32 + 64 + 64 + 512)),
    ],
)
def test_weight_counts_on_pong(name, weights):
    plan = make_plan("ALE/Pong-v5", {"agent": name, "preset": LATER[name]})
    assert plan.outline().weight_count == weights


def test_rainbow_stays_rainbow_and_explores_by_epsilon_without_its_noise():
    config = make_plan("CartPole-v1", {"agent": "rainbow"}).config
    assert (config.n_steps, config.priority_alpha, config.exploration_final_eps) == (3, 0.5, 0)
    config = make_plan("CartPole-v1", {"agent": "rainbow", "noisy": False}).config
    assert (config.exploration_initial_eps, config.exploration_final_eps) == (1, 0.01)


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        ("--agent pqn --n-steps 3", "use td_lambda"),
        ("--agent pqn --train-freq 16", "Raise train_freq"),
        ("--agent pqn --train-freq 512 --num-envs 1024", "at least 1,024"),
        ("--agent pqn --task policy-evaluation", "Use the agent dqn"),
        ("--agent c51 --v-min -1e3 --v-max -2e3", "set both to 0"),
        ("--values histogram --n-atoms 5", "values categorical"),
        ("--torso-pool 6", "impala"),
        ("--agent qr-dqn --rule dqv", "Use network separate"),
    ],
)
def test_a_combination_that_cannot_work_is_refused_with_one_that_would(flags, remedy, command):
    code, _, error = command(f"train --env CartPole-v1 {flags}")
    assert (code, remedy in error) == (2, True), error


@pytest.mark.parametrize(
    ("settings", "train_freq"),
    [({"num_envs": 1_024}, 32 * 1_024), ({"num_envs": 3}, 513), ({"batch_size": 1_024}, 1_024)],
)
def test_any_agent_does_without_a_replay_and_its_rollouts_fit(settings, train_freq):
    config = make_plan("CartPole-v1", {"agent": "rainbow", "replay": "none", **settings}).config
    assert (config.train_freq, config.n_steps) == (train_freq, 1)
    assert config.exploration_final_eps > 0


def test_no_part_of_training_reads_an_agents_name():
    package = Path(dqv.__file__).parent
    layers = "networks", "policy", "experience", "learning", "drivers"
    code = "".join(x.read_text("utf-8") for layer in layers for x in package.glob(f"{layer}/*.py"))
    assert "def learn(" in code
    assert re.findall(r"\.agent\b|AGENTS", code) == []
