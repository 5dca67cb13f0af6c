#!/usr/bin/env bash
# The tests, then the GPU benchmark. Arguments go to compare.py, such as --rejax PYTHON.
set -euo pipefail
cd "$(dirname "$0")/.."
python -c "import jax; assert jax.default_backend() == 'gpu', 'JAX sees no GPU: install dqv[cuda]'"
python -m pytest -n 12 -q
python benchmarks/compare.py gpu-pong gpu-minatar "$@"
