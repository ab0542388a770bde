"""Joining a Ray cluster that is running. byheart never starts one."""

import logging
import os
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

import psutil

from byheart.errors import InputError

CONNECT_SECONDS = 3
# Ray reads these as it is imported. Left alone, it tries for minutes to reach a head.
_ENVIRONMENT = {
    "RAY_gcs_server_port_wait_time_s": "1",
    "RAY_py_gcs_connect_timeout_s": str(CONNECT_SECONDS),
    "RAY_gcs_rpc_server_connect_timeout_s": "2",
}


@contextmanager
def connected(address: str) -> Iterator[None]:
    if not find_spec("ray"):
        raise InputError("--ray needs Ray. Run: pip install 'byheart[ray]'")
    _check_reachable(address)
    # Ray would wait a minute for a node to appear here.
    if not any(process.info["name"] in ("raylet", "raylet.exe") for process in psutil.process_iter(["name"])):
        raise InputError(f"This machine is not in the Ray cluster. Run: ray start --address={address} --num-cpus=0")
    os.environ.update(_ENVIRONMENT | dict(os.environ), RAY_USAGE_STATS_ENABLED="0")
    import ray

    try:
        with _stderr_silenced():
            ray.init(address, include_dashboard=False, log_to_driver=False, logging_level=logging.CRITICAL)
    except Exception as error:  # Ray has no one type for a refused token, another version or another service
        cause = " ".join(str(error.__cause__ or error).split()).partition(". ")[0].rstrip(".")
        raise InputError(f"Cannot join a Ray cluster at {address}: {cause}. Check it with `ray status`.") from error
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def _stderr_silenced() -> Iterator[None]:
    """Discard standard error, to which Ray's C++ logs until it has joined, whatever level is asked for."""
    kept = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)


def _check_reachable(address: str) -> None:
    match = re.fullmatch(r"([\w.-]+|\[[\da-fA-F:]+\]):(\d{1,5})", address, re.ASCII)
    if not match or int(match[2]) > 65535:
        raise InputError(f"{address!r} is not a Ray address. Give the HOST:PORT that `ray start --head` printed.")
    try:
        socket.create_connection((match[1].strip("[]"), int(match[2])), CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot reach {address}: {cause}. Check that the Ray cluster's head runs there.") from None
