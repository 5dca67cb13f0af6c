"""Whatever ends a run, the work is kept. A refusal changes nothing."""

import errno
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import filelock
import jax.numpy as jnp
import numpy as np
import pytest

import dqv
from toys import SMALL, CompiledCounter, CompiledCue, HostCounter, HostCue, cue_score, snapshot

FLAGS = " ".join(f"--{name} {str(value).strip('(,)')}" for name, value in SMALL.items())
WITHOUT_NOHUP = """import signal, sys, dqv.cli
for number in signal.SIGHUP, signal.SIGINT:
    signal.signal(number, signal.SIG_DFL)
sys.exit(dqv.cli.main())"""
CUE = {"eval_interval": 0, "exploration_steps": 2_000}


def nan_at(when):
    return lambda reward, steps: np.nan if steps == when else reward


@pytest.mark.parametrize(
    "env",
    [
        lambda: HostCue(pay=nan_at(500)),
        CompiledCue(pay=lambda reward, steps: jnp.where(steps == 500, jnp.nan, reward)),
        CompiledCue(show=lambda bit, steps: jnp.where(steps >= 500, jnp.inf, bit)),
    ],
    ids=["host", "compiled reward", "compiled observation"],
)
def test_after_a_nan_the_agent_and_its_run_know_what_they_knew(env, tmp_path):
    agent = dqv.Agent("dqn", env, out=tmp_path, **CUE)
    with pytest.raises(dqv.TrainingError, match="step 8,000: the environment gave"):
        agent.learn(20_000)
    resumed = dqv.Agent.resume(tmp_path, env)
    assert resumed.num_timesteps >= 8_000 - 16
    assert [cue_score(x) for x in (agent, dqv.Agent.load(tmp_path), resumed.learn(2_000))] == [
        5
    ] * 3


def breaks_on_a_reward_of_two(t, online, frozen):
    return dqv.Targets(q=jnp.where(t.r_t > 1.5, jnp.nan, t.r_t))


def test_after_the_loss_diverges_the_last_sound_model_is_kept(tmp_path):
    env = CompiledCue(pay=lambda reward, steps: jnp.where(steps == 400, 2, reward))
    agent = dqv.Agent("dqn", env, out=tmp_path, rule=breaks_on_a_reward_of_two, n_steps=1, **CUE)
    with pytest.raises(dqv.TrainingError, match=r"diverged.*model from step 6,000 is kept"):
        agent.learn(20_000)
    assert cue_score(agent) == cue_score(dqv.Agent.load(tmp_path)) == 5


def started(flags, out):
    line = f"train --env toys:Counter-v0 --agent dqn --total-timesteps 1e9 {FLAGS} {flags}"
    process = subprocess.Popen(
        [sys.executable, "-c", WITHOUT_NOHUP, *line.split(), "--out", out],
        stderr=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,
    )
    metrics = out / "seed-0/metrics.jsonl"
    while process.poll() is None and not (metrics.exists() and metrics.stat().st_size):
        time.sleep(0.1)
    return process


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_a_signal_to_the_whole_group_saves(number, tmp_path):
    with started("--async-envs --num-envs 2", tmp_path) as process:
        try:
            os.killpg(process.pid, number)
            error = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert (process.returncode, b"Traceback" in error) == (128 + number, False)
    assert dqv.Agent.resume(tmp_path).num_timesteps >= 200


def test_rarer_signals_save_unless_the_user_has_another_use_for_them(tmp_path):
    def send(row):
        signal.raise_signal(signal.SIGUSR1)

    seen, before = [], signal.signal(signal.SIGUSR1, lambda *_: seen.append(1))
    agent = dqv.Agent("dqn", HostCounter, out=tmp_path, **SMALL)
    try:
        assert (agent.learn(400, send).num_timesteps, len(seen)) == (400, 2)
        signal.signal(signal.SIGUSR1, signal.SIG_DFL)
        with pytest.raises(SystemExit):
            agent.learn(1_000, send)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert dqv.Agent.load(tmp_path).num_timesteps == 608


def test_an_exit_from_a_callback_saves(tmp_path):
    with pytest.raises(SystemExit):
        dqv.Agent("dqn", HostCounter, out=tmp_path, **SMALL).learn(1_000, sys.exit)
    assert dqv.Agent.resume(tmp_path, HostCounter).num_timesteps == 208


def test_a_dead_worker_is_named_and_the_run_goes_on_with_a_new_one(tmp_path):
    settings = {**SMALL, "num_envs": 2, "async_envs": True}
    kwargs = {"poison_at": 60, "poison": "death"}
    agent = dqv.Agent("dqn", "toys:Counter-v0", env_kwargs=kwargs, out=tmp_path, **settings)
    with pytest.raises(dqv.TrainingError, match="process died with the code 9"):
        agent.learn(400)
    assert dqv.Agent.load(tmp_path).num_timesteps == 118
    assert agent.learn(20).num_timesteps == 138
    agent.close()


@pytest.mark.parametrize("mapped_seeds", [1, 3])
def test_a_callback_stops_only_its_own_seed(mapped_seeds, tmp_path):
    results = dqv.train(
        "dqn",
        CompiledCounter(),
        out=tmp_path,
        seeds=range(3),
        mapped_seeds=mapped_seeds,
        total_timesteps=800,
        callback=lambda row: row["seed"] != 1,
        **SMALL,
    )
    assert [result["step"] for result in results] == [800, 208, 800]
    assert [x["step"] for x in dqv.resume(tmp_path, env=CompiledCounter())] == [800] * 3


@pytest.fixture
def run(command):
    assert (
        command(
            f"train --env toys:Counter-v0 --agent dqn {FLAGS} --eval-interval 200 "
            "--total-timesteps 400 --gamma 0.5 --seeds 0 1 --out run"
        )[0]
        == 0
    )
    return Path("run/seed-1")


def edited(name, change):
    def edit(folder):
        (folder / name).write_bytes(change((folder / name).read_bytes()))

    return edit


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            edited("config.toml", lambda x: x.replace(b"gamma = 0.5", b"gamma = 0.9")),
            "trained with 0.5",
        ),
        (
            edited("config.toml", lambda x: x.replace(b'rule = "dqn"', b'rule = "ddqn"')),
            "trained with 'dqn'",
        ),
        (edited("best.safetensors", lambda x: x[:-1]), "is damaged"),
        (
            edited("checkpoint/step-400.safetensors", lambda x: x[:-1] + bytes([x[-1] ^ 1])),
            "is damaged",
        ),
        (edited("metrics.jsonl", lambda x: x[9:]), "is damaged"),
        (edited("result.json", lambda x: x.replace(b'"step"', b'"stop"')), "has no step"),
    ],
    ids=["gamma", "rule", "best", "checkpoint", "metrics", "result"],
)
def test_a_refused_resume_changes_nothing_in_any_seed(command, run, damage, message):
    damage(run)
    before = snapshot("run")
    code, _, error = command("resume run --total-timesteps 800")
    assert (code, message in error) == (2, True)
    assert snapshot("run") == before


def test_a_config_that_lost_its_last_lines_resumes_with_the_runs_own_settings(command, run):
    settings = dqv.Agent.load(run).config
    edited("config.toml", lambda x: x[: x.index(b"gamma")])(run)
    assert command("resume run --total-timesteps 800")[0] == 0
    assert vars(dqv.Agent.load(run).config) == vars(settings) | {"total_timesteps": 800}


@pytest.mark.parametrize(
    ("change", "steps"),
    [
        (lambda x: b"\xef\xbb\xbf" + x.replace(b"\n", b"\r\n"), [208, 400, 608, 800]),
        (bytes.rstrip, [208, 400, 608, 800]),
        (lambda x: x[:-20], [208, 608, 800]),
    ],
    ids=["saved on Windows", "no last line end", "cut in a row"],
)
def test_a_log_that_was_edited_or_cut_goes_on_whole(command, run, change, steps):
    edited("metrics.jsonl", change)(run)
    assert command("resume run --total-timesteps 800")[0] == 0
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    assert [row["step"] for row in rows] == steps


def failing(number):
    def fail(*_, **__):
        raise OSError(number, os.strerror(number))

    return fail


def test_a_read_only_run_is_refused_by_name(command, run, monkeypatch):
    monkeypatch.setattr(filelock.FileLock, "acquire", failing(errno.EROFS))
    code, _, error = command("resume run --total-timesteps 800")
    assert (code, bool(re.search("cannot write to run.*Read-only", error))) == (2, True)


def test_a_full_disk_is_refused_by_name_and_leaves_nothing(command, monkeypatch):
    monkeypatch.setattr(os, "fsync", failing(errno.ENOSPC))
    code, _, error = command("train --env CartPole-v1 --out run")
    assert (code, "No space left" in error, list(Path().iterdir())) == (2, True, [])


def test_a_seed_that_diverged_does_not_hold_up_the_others(tmp_path):
    settings = {**SMALL, "optimizer": "sgd", "total_timesteps": 400, "out": tmp_path / "run"}
    dqv.train("dqn", "CartPole-v1", seeds=[0], **settings)
    (failed,) = dqv.train(
        "dqn", "CartPole-v1", seeds=[1], **settings | {"learning_rate": 50, "out": tmp_path / "bad"}
    )
    Path(failed["folder"]).rename(tmp_path / "run/seed-1")
    healthy, diverged = dqv.resume(tmp_path / "run", 800)
    assert (healthy["step"], diverged["failure"]) == (800, failed["failure"])


def test_a_save_that_fails_after_a_signal_is_reported(tmp_path, monkeypatch):
    def fill_the_disk_and_interrupt(row):
        monkeypatch.setattr(os, "fsync", failing(errno.ENOSPC))
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(dqv.TrainingError, match="No space left"):
        dqv.Agent("dqn", HostCounter, out=tmp_path, **SMALL).learn(400, fill_the_disk_and_interrupt)
