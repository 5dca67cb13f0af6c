"""Run folders: resuming, and surviving what goes wrong."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dqv
from dqv.runs import checkpoint
from dqv.runs.folder import seed_folders
from dqv.runs.model_file import load_model
from toys import SMALL, CompiledCounter, HostCounter, weights, without_timing

RUN = {**SMALL, "eval_interval": 400, "checkpoint_interval": 400, "seeds": [0, 1]}
MAPPED = {**RUN, "mapped_seeds": 2, "replay": "rank"}


def contents(run):
    return [
        (
            weights(load_model(folder.model_file).model).tobytes(),
            weights(load_model(folder.best_file).model).tobytes(),
            without_timing([*folder.metrics(), folder.result()]),
        )
        for folder in seed_folders(run)
    ]


def checkpoint_steps(run):
    return [checkpoint.Checkpoints(f.checkpoints.folder).steps() for f in seed_folders(run)]


ROLLOUTS = {**RUN, "replay": "none", "train_freq": 96, "values": "histogram", "noisy": True}


@pytest.mark.parametrize("settings", [RUN, MAPPED, ROLLOUTS], ids=["threads", "mapped", "rollouts"])
def test_a_resumed_run_equals_an_unbroken_one(settings, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "BLOCK_BYTES", 3_000)
    dqv.train("dqv", "CartPole-v1", out=tmp_path / "whole", total_timesteps=1_300, **settings)
    dqv.train("dqv", "CartPole-v1", out=tmp_path / "parts", total_timesteps=20, **settings)
    for total in 516, 800, 1_300, None:
        dqv.resume(tmp_path / "parts", total)
    assert contents(tmp_path / "parts") == contents(tmp_path / "whole")
    assert list((tmp_path / "parts/seed-1/checkpoint").glob("*.block"))


class Killed(BaseException):
    pass


@pytest.mark.parametrize("error", [Killed(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_failed_write_between_mapped_seeds_leaves_the_last_good_checkpoint(
    error, tmp_path, monkeypatch
):
    dqv.train("dqv", "CartPole-v1", out=tmp_path / "whole", total_timesteps=1_300, **MAPPED)
    replace = Path.replace

    def failing(self, target):
        if target.match("seed-1/checkpoint/step-800.safetensors"):
            raise error
        return replace(self, target)

    with monkeypatch.context() as patch, pytest.raises((Killed, dqv.TrainingError)) as raised:
        patch.setattr(Path, "replace", failing)
        dqv.train("dqv", "CartPole-v1", out=tmp_path / "hit", total_timesteps=1_300, **MAPPED)
    killed = isinstance(error, Killed)
    assert killed or "No space left" in str(raised.value)
    assert checkpoint_steps(tmp_path / "hit") == [[400, 800] if killed else [400], [400]]
    dqv.resume(tmp_path / "hit")
    assert contents(tmp_path / "hit") == contents(tmp_path / "whole")


def test_unchanged_blocks_are_not_written_again_and_damage_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "BLOCK_BYTES", 40)
    store, array = checkpoint.Checkpoints(tmp_path), jnp.arange(35)
    store.save(1, [array, jax.random.key(7)], (), {})
    before = set(tmp_path.glob("*.block"))
    store.save(2, [array.at[12].set(-1), jax.random.key(7)], (), {})
    store.keep_only(2)
    after = set(tmp_path.glob("*.block"))
    assert (len(before), len(after), len(after - before)) == (4, 4, 1)
    restored, key = store.restore(2, [jnp.zeros(35, int), jax.random.key(0)], (), None)[0]
    assert restored.tolist() == [*range(12), -1, *range(13, 35)]
    assert key == jax.random.key(7)
    after.pop().write_bytes(b"x" * 40)
    with pytest.raises(dqv.UsageError, match="is damaged"):
        store.restore(2, [jnp.zeros(35, int), key], (), None)


def test_a_run_is_never_overwritten_or_shortened(tmp_path):
    dqv.train("dqv", "CartPole-v1", out=tmp_path, total_timesteps=400, **RUN)
    before = contents(tmp_path)
    with pytest.raises(dqv.UsageError, match="never overwrites"):
        dqv.train("dqn", "CartPole-v1", out=tmp_path, seeds=[5])
    with pytest.raises(dqv.UsageError, match="never overwrites"):
        dqv.Agent("dqn", "CartPole-v1", out=tmp_path)
    with pytest.raises(dqv.UsageError, match="already trained 400"):
        dqv.resume(tmp_path, 200)
    assert contents(tmp_path) == before


def test_an_agent_does_not_write_over_a_run_that_has_moved_on(tmp_path):
    agent = dqv.Agent("dqv", "CartPole-v1", out=tmp_path, **SMALL).learn(200)
    dqv.resume(tmp_path, 400)
    with pytest.raises(dqv.UsageError, match=r"trained .* further"):
        agent.learn(100)
    assert checkpoint_steps(tmp_path) == [[400]]


def test_the_best_model_is_the_one_that_evaluated_best(tmp_path):
    settings = {**SMALL, "eval_interval": 200, "eval_eps": 0.3}
    agent = dqv.Agent("dqv", "CartPole-v1", out=tmp_path, **settings).learn(2_000)
    best = load_model(tmp_path / "seed-0/best.safetensors")
    assert (best.score, best.step) == max((r["eval/mean_return"], r["step"]) for r in agent.metrics)
    assert {"eval/mean_max_q", "eval/mean_v", "eval/discounted_return"} < set(agent.metrics[-1])


def test_max_seconds_stops_and_saves(tmp_path, monkeypatch):
    rows = []
    monkeypatch.setattr(time, "monotonic", lambda: 10.0 * len(rows))  # a row takes ten seconds
    settings = {**SMALL, "total_timesteps": 2_000, "max_seconds": 25}
    (result,) = dqv.train("dqv", "CartPole-v1", out=tmp_path, callback=rows.append, **settings)
    assert (result["step"], result["seconds"], checkpoint_steps(tmp_path)) == (608, 30, [[608]])


@pytest.mark.parametrize("poison", ["observation", "reward"])
def test_a_nan_stops_the_run_with_its_step_and_cause(poison, tmp_path):
    settings = {**SMALL, "checkpoint_interval": 200}
    agent = dqv.Agent("dqn", HostCounter(333, poison), out=tmp_path, **settings)
    with pytest.raises(dqv.TrainingError, match=f"step 333: the environment gave an? {poison}"):
        agent.learn(1_000)
    assert checkpoint_steps(tmp_path) == [[332]]
    assert np.isfinite(dqv.Agent.load(tmp_path).q_values([1.0])).all()


class Unlucky(CompiledCounter):
    def move(self, key, count, action):
        moved, reward, *ends = super().move(key, count, action)
        return moved, jnp.where(jax.random.uniform(key) < 1 / 1_000, jnp.nan, reward), *ends


def test_a_failed_seed_spares_those_mapped_with_it(tmp_path):
    settings = {**SMALL, "total_timesteps": 800, "seeds": range(6), "mapped_seeds": 6}
    results = dqv.train("dqn", Unlucky(), out=tmp_path, **settings)
    finished = [result for result in results if "failure" not in result]
    assert 0 < len(finished) < 6
    for result in finished:
        assert result["step"] == 800
        assert np.isfinite(dqv.Agent.load(result["folder"]).q_values([1.0])).all()


def test_a_diverging_loss_stops_the_run():
    agent = dqv.Agent("dqn", CompiledCounter(), **SMALL, optimizer="sgd", learning_rate=50)
    with pytest.raises(dqv.TrainingError, match=r"step \d+: the loss diverged"):
        agent.learn(1_000)


def test_an_exception_in_the_environment_keeps_its_traceback_and_the_progress(tmp_path):
    agent = dqv.Agent("dqn", HostCounter(333, "exception"), out=tmp_path, **SMALL)
    with pytest.raises(ZeroDivisionError) as raised:
        agent.learn(1_000)
    assert raised.traceback[-1].path.name == "toys.py"
    assert checkpoint_steps(tmp_path) == [[332]]


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_saves_and_exits_and_nobody_else_writes_meanwhile(number, code, tmp_path):
    line = f"-m dqv train --env toys:Counter-v0 --agent dqn --total-timesteps 1e9 --out {tmp_path}"
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    metrics = tmp_path / "seed-0/metrics.jsonl"
    with subprocess.Popen(
        [sys.executable, *line.split()], stderr=subprocess.PIPE, env=environment
    ) as process:
        try:
            while process.poll() is None and not (metrics.exists() and metrics.stat().st_size):
                time.sleep(0.1)
            with pytest.raises(dqv.UsageError, match="another process is writing"):
                dqv.resume(tmp_path)
            process.send_signal(number)
            error = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert (process.returncode, b"Traceback" in error) == (code, False)
    assert checkpoint_steps(tmp_path) == [
        [json.loads(metrics.read_text().splitlines()[-1])["step"]]
    ]


def test_a_signal_does_not_wait_for_an_evaluation(tmp_path):
    class Interrupting(HostCounter):
        def step(self, action):
            if self.steps == 1:
                signal.raise_signal(signal.SIGINT)
            return super().step(action)

    settings, second = {**SMALL, "eval_interval": 100}, Interrupting()
    agent = dqv.Agent("dqn", HostCounter(), eval_env=second, out=tmp_path, **settings)
    with pytest.raises(KeyboardInterrupt):
        agent.learn(1_000)
    assert (second.steps, checkpoint_steps(tmp_path)) == (2, [[100]])


def test_code_that_came_with_a_run_is_not_imported(command):
    dqv.train("dqn", "toys:Counter-v0", out="run", total_timesteps=1, **SMALL)
    config = Path("run/seed-0/config.toml")
    config.write_text(config.read_text().replace("toys:", "run.stowaway:"))
    Path("run/stowaway.py").write_text("raise SystemExit")
    for line in "eval run", "resume run":
        code, _, error = command(line)
        assert (code, "If you trust it" in error) == (2, True)


def test_dashboards_get_the_metrics(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    settings = {**SMALL, "tensorboard": True, "wandb_project": "test"}
    agent = dqv.Agent("dqv", "CartPole-v1", out=tmp_path, **settings).learn(400)
    events = (
        EventAccumulator(str(tmp_path / "seed-0/tensorboard")).Reload().Scalars("losses/td_loss")
    )
    assert [event.step for event in events] == [208, 400]
    assert events[-1].value == pytest.approx(agent.metrics[-1]["losses/td_loss"])
    (log,) = tmp_path.glob("seed-0/wandb/offline-run-*/*.wandb")
    assert b"losses/td_loss" in log.read_bytes()


def test_a_run_whose_checkpoint_is_gone_is_not_started_over(tmp_path):
    dqv.train("dqv", "CartPole-v1", out=tmp_path, total_timesteps=800, **MAPPED)
    for result in tmp_path.glob("*/result.json"):
        result.unlink()
    shutil.rmtree(tmp_path / "seed-1/checkpoint")
    with pytest.raises(dqv.UsageError, match="no checkpoint to go on from"):
        dqv.resume(tmp_path)
    assert checkpoint_steps(tmp_path) == [[800], []]


def test_an_interrupted_extension_is_remembered_for_every_seed(tmp_path):
    dqv.train("dqn", "toys:Counter-v0", out=tmp_path, total_timesteps=400, **RUN)
    with pytest.raises(KeyboardInterrupt):
        dqv.resume(tmp_path, 1_200, callback=lambda _: signal.raise_signal(signal.SIGINT))
    assert [result["step"] for result in dqv.resume(tmp_path)] == [1_200, 1_200]


def test_a_folder_with_the_users_own_config_is_no_run(tmp_path):
    (tmp_path / "config.toml").write_text('env = "CartPole-v1"')
    with pytest.raises(dqv.UsageError, match="holds no run"):
        dqv.resume(tmp_path)
