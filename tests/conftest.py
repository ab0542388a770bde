import os
import shutil
import signal

import pytest

import byheart
from byheart import models
from tests import tiny

# A shell starts background jobs with Ctrl-C ignored, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Without a GPU the Triton kernels are tested in its interpreter, which is chosen as Triton is first imported.
if not shutil.which("nvidia-smi"):
    os.environ.setdefault("TRITON_INTERPRET", "1")


@pytest.fixture(scope="session")
def shared_models(tmp_path_factory):
    """One `models` folder for every test's home, so that a model is converted and self-checked once."""
    return tmp_path_factory.mktemp("models")


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path):
    """No test sees the settings or the home of whoever runs it."""
    for name in [name for name in os.environ if name.startswith("BYHEART_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("BYHEART_HOME", str(tmp_path / "unused-home"))
    monkeypatch.setenv("BYHEART_THREADS", "1")


@pytest.fixture
def home(tmp_path, shared_models, monkeypatch):
    folder = tmp_path / "byheart-home"
    folder.mkdir(mode=0o700)
    (folder / "models").symlink_to(shared_models, target_is_directory=True)
    monkeypatch.setenv("BYHEART_HOME", str(folder))
    return folder


@pytest.fixture(scope="session")
def tiny_path(tmp_path_factory):
    return tiny.gguf(tmp_path_factory.mktemp("tiny") / "tiny.gguf")


@pytest.fixture(scope="session")
def smollm_path(tmp_path_factory):
    """The real SmolLM2-135M-Instruct."""
    return models.resolve("smollm2-135m", tmp_path_factory.mktemp("smollm"))


@pytest.fixture
def model(home, tiny_path):
    with byheart.load(tiny_path) as loaded:
        yield loaded
