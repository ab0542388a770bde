"""Ternary models through the library, the command and the server, and from the training script."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import byheart
from byheart.engines.base import Step
from byheart.engines.registry import find_backend
from byheart.errors import ModelError
from byheart.pages import EXACT
from byheart.settings import load_settings
from tests.engines.ternary import checkpoints, reference
from tests.server.serving import Server, prose

GREEDY = {"temperature": 0, "max_tokens": 8}


@pytest.fixture(params=["ttt", "llama"])
def arch(request):
    return request.param


def test_with_no_template_the_question_is_continued(tmp_path, home, load, arch):
    config = checkpoints.config_of(arch)
    tensors = checkpoints.tensors_of(config, 1)
    tokenizer = load(checkpoints.write(tmp_path, config, tensors)).tokenizer
    tokens = tokenizer.encode("The ferry")
    for _ in range(8):
        tokens.append(int(reference.forward(config, tensors, tokens)[0][-1].argmax()))
    with byheart.load(tmp_path / "model.safetensors") as model:
        text = model.ask("The ferry", **GREEDY).text
    expected = b"".join(map(tokenizer.piece, tokens[9:])).decode(errors="replace")
    assert text.rstrip("\ufffd") == expected.rstrip("\ufffd") != ""  # half a character is dropped at the end


@pytest.mark.parametrize("chat", [False, True])
def test_a_pack_is_read_once(tmp_path, home, arch, chat):
    folder = checkpoints.folder(tmp_path / "model", arch, chat=chat)
    with byheart.load(folder) as model:
        model.read("ferry", texts=[prose("ferry", 6)])
    with byheart.load(folder) as model:
        stored = model.ask("When?", packs=["ferry"], **GREEDY)
    with byheart.load(folder, home=tmp_path / "other-home") as model:
        fresh = model.ask("When?", packs=[model.read("ferry", texts=[prose("ferry", 6)])], **GREEDY)
    assert stored.text == fresh.text and stored.usage.cached_tokens >= len(prose("ferry", 6))
    assert stored.trace["reuse"] == {"ttt": "snapshots", "llama": "pages"}[arch]


def test_ttt_reads_past_its_positions(tmp_path, home):
    with byheart.load(checkpoints.folder(tmp_path, "ttt", chat=False, max_position_embeddings=20)) as model:
        answer = model.ask("x" * 5000, max_tokens=30)
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens, answer.finish_reason) == (5000, 30, "length")


def test_the_command_needs_no_pytorch(tmp_path, home):
    folder = checkpoints.folder(tmp_path, "ttt", chat=False)
    script = "import sys; sys.modules.update(torch=None, llama_cpp=None); from byheart.cli import main; main()"
    command = [sys.executable, "-c", script, "ask", "Hello", "-m", folder, "--max-tokens", "3", "--json"]
    assert json.loads(subprocess.check_output(command, stdin=subprocess.DEVNULL))["usage"]["completion_tokens"] == 3


def test_the_server_ends_an_answer_that_has_no_limit(tmp_path, home, arch):
    folder = checkpoints.folder(tmp_path / "tiny", arch, chat=False, max_position_embeddings=128)
    with Server(home, folder / "config.json") as server:
        reply = server.chat("Hello", max_tokens=None).json()
    assert (reply["model"], reply["usage"]["completion_tokens"]) == ("tiny", {"ttt": 128, "llama": 123}[arch])


def test_the_models_command_converts_and_removes_nothing(tmp_path, home):
    folder = checkpoints.folder(tmp_path / "model", num_hidden_layers=2, model_type="llama")
    ours, theirs = (
        find_backend(load_settings(model=name)).describe() for name in (str(folder), f"transformers:{folder}")
    )
    assert ours["weights"] == "ternary" and ours["has_template"]
    assert all(ours[key] == theirs[key] for key in ("path", "architecture", "parameters", "layers", "has_template"))
    for name in (str(folder), f"transformers:{folder}"):
        assert find_backend(load_settings(model=name)).locate() == folder
        with pytest.raises(ModelError, match="Remove it there"):
            find_backend(load_settings(model=name)).remove()
    with pytest.raises(ModelError, match="`ollama rm llama3:1b`"):
        find_backend(load_settings(model="ollama:llama3:1b")).remove()


def test_the_training_script_makes_the_model_that_we_run(tmp_path, load, arch):
    torch = pytest.importorskip("torch")
    torch.set_num_threads(1)
    text, folder = tmp_path / "text.txt", tmp_path / "trained"
    text.write_text(prose("ferry"))
    main = runpy.run_path(Path(__file__).parents[3] / "examples" / "train_ternary.py")["main"]
    trained, engine = main([str(text), str(folder), "--arch", arch, "--steps", "15"]), load(folder)
    tokens = engine.tokenizer.encode(text.read_text())[:60]
    context = engine.new_context(EXACT) if arch == "llama" else None
    (logits,) = engine.run([Step(context, tokens, True, every=True)])
    for layer in trained.layers if arch == "ttt" else ():
        layer.ttt.state = torch.zeros(32, 32)
    np.testing.assert_allclose(logits, trained(torch.tensor([tokens]))[0].detach(), atol=5e-3)
    assert (logits[:-1].argmax(1) == tokens[1:]).mean() > 0.5
