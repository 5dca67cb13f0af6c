import os
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import dqv
from dqv.core import device, machine
from dqv.core.randomness import Purpose, fast_key_for, key_for

VERSION_1 = {
    "membership": "4:memory:/job/step\n2:cpu,cpuacct:/job\n0::/",
    "memory/job/memory.limit_in_bytes": "5000",
    "memory/job/memory.stat": "cache 4000\ntotal_rss 1000",
    "memory/job/step/memory.limit_in_bytes": "9223372036854771712",
    "cpu/job/cpu.cfs_quota_us": "250000",
    "cpu/job/cpu.cfs_period_us": "100000",
    "cpu/cpu.cfs_quota_us": "-1",
    "cpu/cpu.cfs_period_us": "100000",
}
VERSION_2 = {
    "membership": "0::/job/step",
    "job/memory.max": "5000",
    "job/memory.stat": "anon 1000\nfile 4000",
    "job/step/memory.max": "max",
    "job/cpu.max": "250000 100000",
    "job/step/cpu.max": "max 100000",
}


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2], ids=["version 1", "version 2"])
def test_limits_of_control_groups_are_kept(files, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine, "_GROUPS", tmp_path)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.delenv("PJRT_NPROC", raising=False)
    assert (machine.free_memory(), machine.usable_cores()) == (4_000, 3)


def test_a_device_that_does_not_say_how_much_memory_it_has_counts_as_the_host(monkeypatch):
    monkeypatch.setattr(device, "on_cpu", lambda: False)
    monkeypatch.setattr(jax, "devices", lambda: [SimpleNamespace(memory_stats=lambda: None)])
    monkeypatch.setattr(machine, "free_memory", lambda: 123)
    assert device.free_memory() == 123


@pytest.mark.parametrize(("precision", "in_full"), [("float32", True), ("tensorfloat32", False)])
def test_float32_is_float32_on_a_gpu_too(precision, in_full, monkeypatch):
    monkeypatch.setattr(device, "on_cpu", lambda: False)
    with jax.default_matmul_precision("default"), device.arithmetic(precision):
        program = str(jax.make_jaxpr(lambda x: x @ x)(np.ones((2, 2), np.float32)))
    assert ("HIGHEST" in program) == in_full


@pytest.mark.parametrize("make_key", [key_for, fast_key_for])
def test_no_stream_repeats_in_the_longest_run(make_key):
    counters = (np.arange(8) * 2**29 + 5).astype(np.uint32)
    keys = [
        make_key(np.uint32(seed), purpose, counters) for seed in range(3) for purpose in Purpose
    ]
    words = np.concatenate([jax.random.key_data(key) for key in keys])
    assert len(np.unique(words, axis=0)) == len(words)


@pytest.mark.skipif(not machine._MAPS.exists(), reason="only Linux limits memory maps")
def test_a_new_agent_frees_compiled_code_before_memory_maps_run_out(tmp_path, monkeypatch):
    def maps():
        return machine._MAPS.read_bytes().count(b"\n")

    brief = {"learning_starts": 16, "eval_interval": 0}
    first = dqv.Agent("dqn", "CartPole-v1", hidden_sizes=(3,), **brief).learn(32)
    taken = maps()
    dqv.Agent("dqn", "CartPole-v1", hidden_sizes=(5,), **brief)
    assert maps() >= taken - 20

    (tmp_path / "limit").write_text(str(taken))
    monkeypatch.setattr(machine, "_MOST_MAPS", tmp_path / "limit")
    dqv.Agent("dqn", "CartPole-v1", hidden_sizes=(7,), **brief)
    assert maps() < taken - 50
    assert first.learn(32).num_timesteps == 64
