"""Starting byheart's server or llama-server on loopback, and timing a chat completion on either (Linux)."""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.common import THREADS

_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_START_SECONDS = 120


@dataclass
class Reply:
    first: float  # when the first and the last text came, by time.perf_counter
    last: float
    wait: float
    text: str
    usage: dict[str, Any]
    trace: dict[str, Any]


class Server:
    def __init__(self, process: subprocess.Popen[bytes], port: int) -> None:
        self._process, self._url = process, f"http://127.0.0.1:{port}"

    def send(self, route: str, body: Any = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        return _OPENER.open(urllib.request.Request(self._url + route, data, {"Content-Type": "application/json"}))

    def chat(self, messages: Sequence[dict[str, Any]], most: int, **more: Any) -> Reply:
        body = {"model": "default", "messages": messages, "max_tokens": most, "temperature": 0, "stream": True}
        started, times, text, usage, trace = time.perf_counter(), [], "", {}, {}
        with self.send("/v1/chat/completions", {**body, "stream_options": {"include_usage": True}, **more}) as lines:
            for chunk in (json.loads(line[6:]) for line in lines if line.startswith(b"data: {")):
                usage, trace = chunk.get("usage") or usage, chunk.get("byheart", {}).get("trace", trace)
                if piece := "".join(choice["delta"].get("content") or "" for choice in chunk["choices"]):
                    times.append(time.perf_counter())
                    text += piece
        times = times or [time.perf_counter()]
        return Reply(times[0], times[-1], times[0] - started, text, usage, trace)

    def slot(self, number: int, action: str) -> None:
        self.send(f"/slots/{number}?action={action}", {"filename": "slot.bin"}).close()

    def resident_bytes(self) -> int:
        return int(Path(f"/proc/{self._process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def ours(home: Path, model: Path, **variables: str) -> Any:
    command = [sys.executable, "-m", "byheart", "serve", "-m", model]
    return _running(command, {"BYHEART_HOME": str(home), "BYHEART_THREADS": str(THREADS), **variables})


def peer(program: Path, home: Path, model: Path, setting: str, slots: int, window: int, *more: str) -> Any:
    attention, cache = setting.split("-")
    flags = ["--flash-attn", "on", "--cache-type-v", cache] if attention == "flash" else ["--flash-attn", "off"]
    flags += ["--cache-type-k", cache, "--slot-save-path", str(home), "--offline"]
    sizes = ["--parallel", slots, "--ctx-size", slots * window, "--threads", THREADS]
    return _running([program, "-m", model, *flags, *sizes, *more], {})


@contextmanager
def _running(command: Sequence[object], variables: dict[str, str]) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    arguments = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(arguments, stdout=quiet, stderr=quiet, env={**os.environ, **variables}) as process:
        try:
            server = Server(process, port)
            deadline = time.monotonic() + _START_SECONDS
            while not _is_up(server):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit(f"{' '.join(arguments)} did not start")
                time.sleep(0.2)
            yield server
        finally:
            process.terminate()


def _is_up(server: Server) -> bool:
    try:
        server.send("/health").close()
    except OSError:
        return False
    return True
