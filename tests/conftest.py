import os
import tempfile
from importlib import metadata

# Set before JAX loads, and inherited by every process that a test starts.
_cache = tempfile.TemporaryDirectory(prefix="dqv-test-cache-")
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", _cache.name)
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ["SDL_VIDEODRIVER"] = os.environ["SDL_AUDIODRIVER"] = "dummy"
os.environ["WANDB_MODE"] = "offline"
os.environ["WANDB_ERROR_REPORTING"] = "false"
if metadata.version("jaxlib").startswith("0.10."):
    # Most of the tests' time is compiling, which the older code generator does in half of it.
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs `dqv ...` in an empty folder; gives the exit code, standard output and error."""
    from dqv.cli import main

    monkeypatch.chdir(tmp_path)

    def run(line):
        code = main(line.split())
        return code, *capsys.readouterr()

    return run
