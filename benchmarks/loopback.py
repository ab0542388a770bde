"""A Ray cluster on this machine that talks to nothing else, for benchmarks and tests."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

NODE = {"node_ip_address": "127.0.0.1", "num_gpus": 0, "include_dashboard": False, "include_log_monitor": False}


@contextmanager
def local_cluster() -> Iterator[Any]:
    """A head with no CPUs. Ray must not have been imported under other variables than are set here."""
    with TemporaryDirectory(prefix="ray") as folder:  # a short path, since Ray's sockets go in it
        variables = {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this keeps Ray to the loopback address
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_TMPDIR": folder,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),  # or Ray would write one into the user's home
            "RAY_enable_worker_prestart": "0",
            "RAY_enable_metrics_collection": "0",
            "RAY_worker_niceness": "0",  # or on a busy machine the workers would hardly run
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
        }
        with mock.patch.dict(os.environ, variables):
            from ray._private import node, ray_constants
            from ray.cluster_utils import Cluster

            assert not ray_constants.ENABLE_RAY_CLUSTER, "Ray was imported too early to be kept on loopback"
            # Even with the dashboard and usage statistics off, that server asks three clouds' metadata addresses.
            with mock.patch.object(node.Node, "start_api_server"):
                cluster = Cluster(True, head_node_args={**NODE, "num_cpus": 0, "no_monitor": True})
            try:
                yield cluster
            finally:
                for member in cluster.list_all_nodes()[::-1]:
                    cluster.remove_node(member, allow_graceful=False)
                cluster.shutdown()


def add_node(cluster: Any, cpus: int = 1, **variables: object) -> Any:
    """A node whose workers have these environment variables."""
    with mock.patch.dict(os.environ, {name: str(value) for name, value in variables.items()}):
        return cluster.add_node(**NODE, num_cpus=cpus)
