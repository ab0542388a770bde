"""A server that stands in for Ollama. It passes requests on to a real one, or plays back what that once said.

To record again: RECORD_OLLAMA=1 pytest tests/ollama -k real
"""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx

RECORDED = Path(__file__).with_name("recorded.jsonl")
ANSWERING = ("/api/chat", "/api/generate")


def recorded():
    return [json.loads(line) for line in RECORDED.read_text().splitlines()]


def record(test, replies):
    kept = [reply for reply in recorded() if reply["test"] != test]
    kept += [{"test": test, **reply, "lines": list(map(_trimmed, reply["lines"]))} for reply in replies]
    RECORDED.write_text("".join(json.dumps(reply) + "\n" for reply in kept))


def _trimmed(line):
    """Without paths, and without the bulk of a model's description. SmolLM2's control tokens come first."""
    if info := line.get("model_info"):
        line["model_info"] = {key: value[:20] if isinstance(value, list) else value for key, value in info.items()}
        line["details"]["parent_model"] = ""
    return {key: value for key, value in line.items() if key not in ("modelfile", "tensors")}


class Tape(ThreadingHTTPServer):
    """`sent` has the requests for answers. A reply with "stalls" stays open after its lines, until `hung_up`."""

    def __init__(self, replies=(), upstream=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.replies, self.upstream = f"http://127.0.0.1:{self.server_port}", list(replies), upstream
        self.sent, self.asked, self.hung_up = [], threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def server_close(self):
        self.shutdown()
        super().server_close()

    def play(self, key):
        reply = next(reply for reply in self.replies if reply["key"] == key)
        if key[0] in ANSWERING:
            self.replies.remove(reply)
        return reply


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        tape, data = self.server, self.rfile.read(int(self.headers.get("content-length", 0)))
        body = json.loads(data or "{}")
        key = [self.path, body.get("model"), body.get("verbose", False)]
        if self.path in ANSWERING:
            tape.sent.append(body)
            tape.asked.set()
        with suppress(ConnectionError):
            self._pass_on(key, data) if tape.upstream else self._play(tape.play(key))

    do_GET = do_POST

    def _play(self, reply):
        if reply["lines"]:
            self._start(reply["status"])
        for line in reply["lines"]:
            self.wfile.write(json.dumps(line, ensure_ascii=False).encode() + b"\n")
        if reply.get("stalls") and not self.rfile.read(1):
            self.server.hung_up.set()

    def _pass_on(self, key, data):
        url = self.server.upstream + self.path
        with httpx.stream(self.command, url, content=data, timeout=120, trust_env=False) as response:
            self._start(response.status_code)
            self.server.replies.append(reply := {"key": key, "status": response.status_code, "lines": []})
            for line in response.iter_lines():
                reply["lines"].append(json.loads(line))
                self.wfile.write(line.encode() + b"\n")

    def _start(self, status):
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_):
        pass
