"""Mixed requests from many clients at once, with disconnects and one kill -9, on a server of its own on loopback.

    python -m benchmarks.soak [--model NAME] [--requests N] [--clients N]

Each request has a code of its own, which the model is asked to repeat, and which some must give under a schema.
An answer with any other request's code counts as crossed. Exits with 1 if a check fails.
The model `tiny` is a small random one. On it, with BYHEART_THREADS=1, 20,000 requests take about ten minutes.
"""

import argparse
import json
import os
import random
import re
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from benchmarks.common import THREADS, log, model_path, print_table, processor, scratch_home
from tests import tiny

ROUTES = ("/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages", "/api/chat")
TEXT_FIELDS = ("content", "text", "delta")
ANSWER_TOKENS = 24
START_SECONDS = 300
MOST_GROWTH = 1.03  # of memory, over the second half of the requests after the kill
SPANS = 6
SYSTEMS = ["".join(f"Rule {n} of desk {desk}: be exact.\n" for n in range(12 + 6 * desk)) for desk in range(4)]
PACK = "".join(
    f"# Locker {n}\n\nLocker {n} is on floor {n % 7}, and holds the files of desk {n % 4}.\n\n" for n in range(2000)
)


class Server:
    def __init__(self, home: Path, model: Path) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self._command = ["serve", "-m", str(model), "--host", "127.0.0.1", "--port", str(self.port)]
        variables = {name: value for name, value in os.environ.items() if name != "BYHEART_API_KEY"}
        self._environment = {"BYHEART_THREADS": str(THREADS), **variables, "BYHEART_HOME": str(home)}
        self.model, self.up, self.kills = model, threading.Event(), 0

    def run(self, *arguments: str, **options: Any) -> subprocess.Popen[bytes]:
        return subprocess.Popen([sys.executable, "-m", "byheart", *arguments], env=self._environment, **options)

    def start(self) -> None:
        self.process = self.run(*self._command)
        deadline = time.monotonic() + START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                socket.create_connection(("127.0.0.1", self.port)).close()
                return self.up.set()
            except OSError:
                time.sleep(0.1)
        raise SystemExit("The server did not start.")

    def kill_and_restart(self) -> None:
        self.up.clear()
        self.kills += 1
        self.process.kill()
        self.process.wait()
        self.start()


def make_body(route: str, code: str, chance: random.Random) -> tuple[dict[str, Any], bool]:
    """A body, and whether a schema fixes its answer."""
    system, question = chance.choice(SYSTEMS), f"My code is {code}. Repeat my code."
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    body: dict[str, Any] = {"stream": chance.random() < 0.6, "store": chance.random() < 0.9}
    if chance.random() < 0.2:
        body["packs"] = ["lockers"]
        messages[-1]["content"] += f" Where is locker {chance.randrange(20)}?"
    if route == "/api/chat":
        return body | {"messages": messages, "options": {"num_predict": ANSWER_TOKENS, "temperature": 0}}, False
    if route == "/v1/responses":
        return body | {"input": messages, "max_output_tokens": ANSWER_TOKENS, "temperature": 0}, False
    body |= {"max_tokens": ANSWER_TOKENS, "temperature": 0}
    if route == "/v1/completions":
        return body | {"prompt": f"{system}{question}\nYour code is"}, False
    if route == "/v1/messages":
        return body | {"system": system, "messages": messages[1:]}, False
    schema = {"type": "json_schema", "json_schema": {"name": "code", "schema": {"const": code}}}
    return body | {"messages": messages, "response_format": schema}, True


def text_in(value: Any, field: str = "") -> str:
    """The text of any API's object."""
    if isinstance(value, dict):
        return "".join(text_in(item, name) for name, item in value.items() if name != "byheart")
    if isinstance(value, list):
        return "".join(text_in(item) for item in value)
    return value if isinstance(value, str) and field in TEXT_FIELDS else ""


def ask(port: int, number: int, codes: list[str]) -> str:
    """Send one request, and say how it went."""
    chance, code = random.Random(number), codes[number]
    route, fate = chance.choice(ROUTES), chance.random()
    body, fixed = make_body(route, code, chance)
    malformed = fate > 0.95
    with closing(HTTPConnection("127.0.0.1", port, timeout=START_SECONDS)) as connection:
        connection.request("POST", route, json.dumps(body | {"stream": "maybe"} if malformed else body))
        if fate < 0.1:
            time.sleep(chance.random())
            return "disconnected"
        response = connection.getresponse()
        lines = response.read().decode().splitlines()
    if response.status != 200:
        return "refused as malformed" if malformed and response.status == 400 else f"FAILED: status {response.status}"
    items = [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith(("{", "data: {"))]
    if any(item.get("error") for item in items):
        return "FAILED: an error in the stream"
    text = "".join(map(text_in, items))
    if set(re.findall(r"K\d{6}", text)) & set(codes) - {code} or (fixed and json.loads(text) != code):
        return "FAILED: crossed"
    return "answered with its own code" if code in text else "answered with no code"


def soak(server: Server, requests: int, clients: int) -> tuple[Counter[str], list[tuple[int, int]]]:
    """The outcomes, and the server's memory after each request since the kill: its own, and with mapped files."""
    codes = [f"K{number}" for number in random.Random(0).sample(range(100_000, 1_000_000), requests)]
    memory: list[tuple[int, int]] = []

    def one(number: int) -> str:
        if number == requests // 4:
            server.kill_and_restart()
        server.up.wait(START_SECONDS)
        kills = server.kills if server.up.is_set() else -1
        try:
            outcome = ask(server.port, number, codes)
        except (OSError, HTTPException) as error:
            return "cut by the kill" if kills != server.kills else f"FAILED: {type(error).__name__}"
        if kills > 0:
            used = psutil.Process(server.process.pid).memory_info()
            memory.append((used.rss - getattr(used, "shared", 0), used.rss))
        if number % 100 == 0:
            log(f"{number} of {requests}")
        return outcome

    with ThreadPoolExecutor(clients) as pool:
        return Counter(pool.map(one, range(requests))), memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="granite-350m")
    parser.add_argument("--requests", type=int, default=1000)
    parser.add_argument("--clients", type=int, default=16)
    options = parser.parse_args()
    if not (1 <= options.clients <= 64 and 4 * options.clients <= options.requests <= 100_000):
        parser.error("Use 1 to 64 clients, and from four requests a client to 100,000 in all.")
    with scratch_home() as home:
        server = Server(home, tiny.gguf(home / "tiny.gguf") if options.model == "tiny" else model_path(options.model))
        server.run("read", "lockers", "-", "-m", str(server.model), stdin=subprocess.PIPE).communicate(PACK.encode())
        try:
            server.start()
            outcomes, memory = soak(server, options.requests, options.clients)
        finally:
            server.process.terminate()
            stopped = server.process.wait(60)
        store = json.loads(server.run("store", "verify", "--json", stdout=subprocess.PIPE).communicate()[0])
    span = len(memory) // SPANS
    own, resident = ([median(each[n * span :][:span]) for n in range(SPANS)] for each in zip(*memory, strict=True))
    print(f"{options.model}, {options.requests} requests from {options.clients} clients, on {processor()}\n")
    rows = [
        *sorted(outcomes.items()),
        ("own memory in MB, in each sixth after the kill", ", ".join(f"{size / 1e6:.1f}" for size in own)),
        ("with mapped files", ", ".join(f"{size / 1e6:.1f}" for size in resident)),
        ("exit status on SIGTERM", stopped),
        ("store verify", f"{len(store['damaged'])} damaged of {store['checked']}"),
    ]
    print_table(["", "result"], rows)
    failed = any(outcome.startswith("FAILED") for outcome in outcomes)
    sys.exit(int(failed or resident[-1] > MOST_GROWTH * resident[SPANS // 2] or not store["ok"] or stopped != 0))


if __name__ == "__main__":
    main()
