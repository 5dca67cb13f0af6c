"""The library leaves its process as it found it. The command may set its own up."""

import os
import subprocess
import sys

import gymnasium
import jax
import psutil
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import dqv
from toys import SMALL, HostCounter

UNSET = {name: value for name, value in os.environ.items() if not name.startswith(("JAX_", "XLA_"))}


def run(code, tmp_path):
    environment = {
        **UNSET,
        "XLA_FLAGS": os.environ["XLA_FLAGS"],
        "XDG_CACHE_HOME": str(tmp_path),
        "HOME": str(tmp_path),
    }
    result = subprocess.run(
        [sys.executable, *code], env=environment, cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result


def test_the_library_changes_no_setting_of_jax_and_keeps_no_cache(tmp_path):
    code = """
import os, jax, dqv
dqv.Agent
before = dict(jax.config.values), dict(os.environ)
dqv.Agent("dqn", "FrozenLake-v1", eval_interval=0).learn(32)
assert before[0] == {name: jax.config.values[name] for name in before[0]}
assert before[1] == dict(os.environ), set(os.environ.items()) - set(before[1].items())
"""
    run(["-c", code], tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_the_commands_cache_mends_entries_that_were_cut_short_and_keeps_to_a_size(tmp_path):
    train = "-m dqv train --env FrozenLake-v1 --agent dqn --total-timesteps 32 --eval-interval 0"
    run([*train.split(), "--out", "a"], tmp_path)
    entries = list(tmp_path.rglob("jit__store_and_learn-*"))
    assert entries
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:100])
    with (stale := entries[0].with_name("old-cache")).open("wb") as file:
        file.truncate(2**30)
    os.utime(stale, (0, 0))
    assert "Warning" not in run([*train.split(), "--out", "b"], tmp_path).stderr
    assert min(entry.stat().st_size for entry in entries) > 100
    assert not stale.exists()


def test_other_vector_environments_keep_their_autoreset_mode():
    theirs = SyncVectorEnv([HostCounter], autoreset_mode=AutoresetMode.NEXT_STEP)
    shared = dict(gymnasium.vector.VectorEnv.metadata)
    dqv.Agent("dqn", HostCounter, **SMALL).learn(16)
    dqv.Agent("dqn", "PongDeterministic-v4")
    assert theirs.metadata["autoreset_mode"] is AutoresetMode.NEXT_STEP
    assert gymnasium.vector.VectorEnv.metadata == shared


def test_the_emulator_keeps_to_the_share_of_cores(monkeypatch):
    from dqv.envs.registry import find_source

    source, config = find_source("PongDeterministic-v4", {}), dqv.Agent("dqn", HostCounter).config
    monkeypatch.setenv("PJRT_NPROC", "1")
    before = psutil.Process().num_threads()
    env = source.open_for_evaluation(config, 4)
    assert psutil.Process().num_threads() - before == 1
    env.close()


@pytest.mark.parametrize("replay", ["proportional", "rank"])
def test_the_users_choice_of_64_bits_does_no_harm(replay):
    with jax.enable_x64(True):
        agent = dqv.Agent("dueling", HostCounter, **SMALL, replay=replay, max_grad_norm=9).learn(
            160
        )
        assert agent.q_values([1.0]).dtype == "float32"
    assert 0 < agent.metrics[-1]["losses/td_loss"] < 10
