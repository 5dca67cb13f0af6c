"""Against a stand-in for Ray. tests/stress/survive_node_loss.py uses the real one."""

import os
import sys
from unittest import mock

import pytest

from dqv.studies import jobs, ray_pool


@pytest.fixture
def ray(monkeypatch):
    ray = mock.MagicMock()
    ray.exceptions.RayError = MemoryError
    ray.is_initialized.return_value = False
    ray.wait.side_effect = lambda pending: (pending[:1], pending[1:])
    monkeypatch.setitem(sys.modules, "ray", ray)
    return ray


def test_a_job_that_keeps_running_out_of_memory_is_given_up(ray):
    ray.get.side_effect, job, before = MemoryError, mock.Mock(), dict(os.environ)
    assert list(ray_pool.run_on_ray([job], "auto", 1, 0)) == [(job, job.give_up.return_value)]
    assert (ray.remote.call_args.kwargs["max_retries"], ray.get.call_count) == (0, jobs.ATTEMPTS)
    assert dict(os.environ) == before


@pytest.mark.parametrize(("gpus", "kept_to_the_cpu"), [(0, True), (0.25, False)])
def test_a_task_without_a_gpu_takes_none(ray, gpus, kept_to_the_cpu):
    list(ray_pool.run_on_ray([mock.Mock()], "auto", 1, gpus))
    (function,) = ray.remote.return_value.call_args.args
    arguments = ray.remote()().options().remote.call_args.args
    with (
        mock.patch("jax.config.update") as update,
        mock.patch.dict(os.environ),
        mock.patch.object(ray_pool, "run_job"),
    ):
        function(*arguments)
    assert (mock.call("jax_platforms", "cpu") in update.call_args_list) == kept_to_the_cpu
