import gc
import os
import tempfile

# Set before JAX loads, and inherited by every process that a test starts.
_cache = tempfile.TemporaryDirectory(prefix="dqv-test-cache-")
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", _cache.name)
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ["SDL_VIDEODRIVER"] = os.environ["SDL_AUDIODRIVER"] = "dummy"
os.environ["WANDB_MODE"] = "offline"
os.environ["WANDB_ERROR_REPORTING"] = "false"
# Most tests compile for longer than they train. The others are marked `optimized`.
_FLAGS = "--xla_cpu_parallel_codegen_split_count=1"
_FLAGS += " --xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters"  # half the time
os.environ["XLA_FLAGS"] = f"{_FLAGS} --xla_backend_optimization_level=0"

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


gc.set_threshold(50_000, 20, 100)  # a full collection walks every compiled program


@pytest.fixture(autouse=True)
def _optimization(request, monkeypatch):
    if request.node.get_closest_marker("optimized"):
        from dqv.core import device

        usual, level = device.compiler_options, {"xla_backend_optimization_level": 1}
        monkeypatch.setattr(device, "compiler_options", lambda size: usual(size) | level)
        monkeypatch.setenv("XLA_FLAGS", f"{_FLAGS} --xla_backend_optimization_level=1")


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs `dqv ...` in an empty folder; gives the exit code, standard output and error."""
    from dqv.cli import main

    monkeypatch.chdir(tmp_path)

    def run(line):
        code = main(line.split())
        return code, *capsys.readouterr()

    return run
