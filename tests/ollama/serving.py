"""A real Ollama, started on a free loopback port with a folder of its own."""

import hashlib
import os
import shutil
import socket
import subprocess
import time
from contextlib import suppress

import httpx
import pytest

# Ollama reads a model's abilities off its template. This one opens the reasoning itself, so that SmolLM2 "reasons".
ABLE = (
    "{{ if .Tools }}<|im_start|>system\nTools: {{ .Tools }}<|im_end|>\n{{ end }}"
    "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}"
    "{{ .Content }}{{ if .ToolCalls }}{{ range .ToolCalls }}"
    '{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}{{ end }}{{ end }}<|im_end|>\n'
    "{{ end }}<|im_start|>assistant\n{{ if .Think }}<think>{{ end }}"
)


@pytest.fixture(scope="session")
def ollama_server(request, tmp_path_factory):
    """Its URL. It has SmolLM2-135M as `smollm`, and as `able`, with tools, reasoning and a system text."""
    if not (program := shutil.which("ollama")):
        pytest.skip("Ollama is not installed")
    weights, folder = request.getfixturevalue("smollm_path").read_bytes(), tmp_path_factory.mktemp("ollama")
    with socket.create_server(("127.0.0.1", 0)) as free:
        url = f"http://127.0.0.1:{free.getsockname()[1]}"
    variables = {name: value for name, value in os.environ.items() if not name.startswith("OLLAMA_")}
    variables |= {"HOME": str(folder), "OLLAMA_MODELS": str(folder), "OLLAMA_HOST": url, "OLLAMA_NO_CLOUD": "1"}
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen([program, "serve"], env=variables, stdout=log, stderr=log) as process,
        httpx.Client(base_url=url, timeout=120, trust_env=False) as http,
    ):
        try:
            while not _answers(http):
                assert process.poll() is None, (folder / "log").read_text()
                time.sleep(0.05)
            digest = f"sha256:{hashlib.sha256(weights).hexdigest()}"
            http.post(f"/api/blobs/{digest}", content=weights).raise_for_status()
            del weights
            for model in (
                {"model": "smollm", "files": {"smollm.gguf": digest}, "parameters": {"num_thread": 1}},
                {"model": "able", "from": "smollm", "template": ABLE, "system": "Be brief."},
            ):
                http.post("/api/create", json={**model, "stream": False}).raise_for_status()
            yield url
        finally:
            process.terminate()


@pytest.fixture
def ollama_model(ollama_server, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", ollama_server)
    return "ollama:smollm"


def _answers(http):
    with suppress(httpx.TransportError):
        return http.get("/api/version").is_success
    return False
