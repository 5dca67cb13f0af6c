"""The branches that only a GPU takes, forced on whatever device there is."""

import contextlib
from unittest import mock

import jax
import numpy as np
import pytest

import dqv
from dqv.core import device
from dqv.drivers import algorithm
from dqv.runs import group
from dqv.runs.model_file import load_model
from dqv.studies.local_pool import default_workers
from toys import SMALL, CompiledCounter, HostCounter, agent_weights, weights


@contextlib.contextmanager
def as_on_a_gpu():
    def forget_compiled_code():
        algorithm.shared_algorithm.cache_clear()
        jax.clear_caches()

    forget_compiled_code()
    with mock.patch.object(device, "on_cpu", return_value=False) as on_cpu:
        yield
    forget_compiled_code()
    assert on_cpu.called


def test_stock_kernels_and_unconditional_target_updates_learn_the_same():
    settings = {**SMALL, "num_envs": 2, "torso": "peaks", "optimizer": "sgd", "tau": 0.5}

    def trained():
        return agent_weights(
            dqv.Agent("dueling", "PongDeterministic-v4", **settings, train_freq=4).learn(160)
        )

    expected = trained()
    with as_on_a_gpu():
        np.testing.assert_allclose(trained(), expected, atol=1e-5)


def test_seeds_are_mapped_by_default_and_learn_what_single_ones_do(tmp_path):
    settings = {**SMALL, "total_timesteps": 640, "seeds": [0, 1, 2], "replay": "rank"}
    dqv.train("dqv", CompiledCounter(), out=tmp_path / "apart", **settings)
    with as_on_a_gpu(), mock.patch("dqv.runs.session.Group", wraps=group.Group) as groups:
        dqv.train("dqv", CompiledCounter(), out=tmp_path / "mapped", **settings)
    assert [len(call.args[0]) for call in groups.call_args_list] == [3]
    apart, mapped = (
        load_model(tmp_path / x / "seed-2/model.safetensors") for x in ("apart", "mapped")
    )
    np.testing.assert_allclose(weights(mapped.model), weights(apart.model), atol=1e-4)


def test_mapped_atari_seeds_learn_what_single_ones_do_and_resume(tmp_path):
    settings = {**SMALL, "num_envs": 2, "optimizer": "sgd", "acting_lag": 8, "eval_max_steps": 5}
    settings |= {"total_timesteps": 96, "seeds": [0, 1]}
    dqv.train("dqn", "PongDeterministic-v4", out=tmp_path / "apart", **settings)
    dqv.resume(tmp_path / "apart", 128)
    with as_on_a_gpu(), mock.patch("dqv.runs.session.Group", wraps=group.Group) as groups:
        dqv.train("dqn", "PongDeterministic-v4", out=tmp_path / "mapped", **settings)
        dqv.resume(tmp_path / "mapped", 128)
    assert [len(call.args[0]) for call in groups.call_args_list] == [2, 2]
    for seed in "seed-0", "seed-1":
        apart, mapped = (
            load_model(tmp_path / x / seed / "model.safetensors") for x in ("apart", "mapped")
        )
        np.testing.assert_allclose(weights(mapped.model), weights(apart.model), atol=1e-4)


@pytest.mark.parametrize(("batch_size", "on_cpu"), [(16, True), (65_536, False)])
def test_a_tiny_update_stays_on_the_cpu_beside_a_gpu(batch_size, on_cpu, monkeypatch):
    monkeypatch.setattr(device, "has_gpu", lambda: True)
    seen, settings = [], SMALL | {"batch_size": batch_size, "log_interval": 16}
    agent = dqv.Agent("dqn", CompiledCounter(), **settings)
    agent.learn(16, lambda row: seen.append(device.on_cpu()))
    assert (seen, device.on_cpu()) == ([on_cpu], False)


def test_the_learners_thread_stays_on_the_cpu_too(monkeypatch):
    def learned():
        settings = SMALL | {"frame_stack": 2, "num_envs": 1, "acting_lag": 8}
        return agent_weights(dqv.Agent("dqn", HostCounter, **settings).learn(100))

    monkeypatch.setattr("dqv.core.machine.usable_cores", lambda: 2)
    expected = learned()
    monkeypatch.setattr(device, "has_gpu", lambda: True)
    np.testing.assert_array_equal(learned(), expected)


@pytest.mark.parametrize(("compiled", "workers"), [(True, 1), (False, 4)])
def test_a_study_gives_a_gpu_as_many_workers_as_it_needs(compiled, workers, monkeypatch):
    monkeypatch.setattr(device, "on_cpu", lambda: False)
    monkeypatch.setattr("dqv.core.machine.usable_cores", lambda: 16)
    assert default_workers([mock.Mock(compiled=compiled, seeds=[0])]) == workers
