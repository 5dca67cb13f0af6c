"""Runs a study on a two-node Ray cluster, kills a node mid-run, and compares with the local pool.

Ray looks at the network, so run this where there is only loopback:
    unshare --net sh -c 'ip link set lo up && python tests/stress/survive_node_loss.py'
"""

import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import ray
from ray.cluster_utils import Cluster
from survive_kills import outcome

import dqv

STUDY = """
agents = ["dqv"]
envs = ["CartPole-v1"]
seeds = [0, 1, 2]
settings = { total_timesteps = 100_000, checkpoint_interval = 10_000 }
"""


def main() -> None:
    if any(name != "lo" and stats.isup for name, stats in psutil.net_if_stats().items()):
        sys.exit(__doc__)
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor() as threads:
        folder = Path(name)
        (file := folder / "study.toml").write_text(STUDY)
        node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 10**8}
        cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
        try:
            doomed = cluster.add_node(**node)
            ray.init(cluster.address, _node_ip_address="127.0.0.1")
            running = threads.submit(
                dqv.study, file, folder / "ray", ray=cluster.address, progress_bar=True
            )
            while (
                not running.done()
                and len({x.parent for x in folder.glob("ray/*/*/*/checkpoint/step-*")}) < 2
            ):
                time.sleep(0.05)
            unfinished = 3 - len(list(folder.glob("ray/*/*/*/result.json")))
            cluster.remove_node(doomed, allow_graceful=False)
            summary = running.result()
        finally:
            ray.shutdown()
            cluster.shutdown()
        dqv.study(file, folder / "local")
        (on_ray,), (local,) = (list(folder.glob(f"{side}/*/dqv-*")) for side in ("ray", "local"))
        if summary.failures or unfinished < 3 or outcome(on_ray) != outcome(local):
            sys.exit(f"FAILED: {summary}, with {unfinished} runs unfinished at the kill")
    print("A node was killed mid-run. Weights and metrics equal the local pool's.")


if __name__ == "__main__":
    main()
