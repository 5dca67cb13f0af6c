#!/usr/bin/env bash
# The GPU's figures, most important first, in at most nine minutes. A part that overruns is cut.
# Arguments go to compare.py, such as --rejax PYTHON.
set -uo pipefail
cd "$(dirname "$0")/.."
python -c "import jax; assert jax.default_backend() == 'gpu', 'JAX sees no GPU: install dqv[cuda]'" || exit

status=0
within() {
    timeout --kill-after=2 "$@" || { echo "failed or cut: ${*:2}"; status=1; }
}
within 85 python benchmarks/compare.py gpu-pong --repeats 2 "$@"
within 15 python benchmarks/host_costs.py emulator
within 80 python benchmarks/compare.py gpu-pong-8-seeds --repeats 2 "$@"
within 45 python benchmarks/compare.py gpu-pqn --repeats 2 "$@"
within 70 python benchmarks/compare.py gpu-minatar --repeats 2 "$@"
within 25 python benchmarks/compare.py gpu-small --repeats 2 "$@"
within 200 python -m pytest -n 14 -q
exit $status
