import numpy as np
import pytest

torch = pytest.importorskip("torch")
pytest.register_assert_rewrite("tests.engines.device.following")

from byheart.engines.transformers.device import DeviceAttention  # noqa: E402
from tests.engines.device.following import DEVICE  # noqa: E402

torch.set_num_threads(1)


@pytest.fixture(params=["torch", "triton"])
def attention(request, monkeypatch):
    if request.param == "triton":
        is_interpreted = pytest.importorskip("triton").knobs.runtime.interpret
        if ("cpu" if is_interpreted else "cuda") != DEVICE:
            pytest.skip("Triton needs a CUDA device, or TRITON_INTERPRET=1 and none")
        # So that a program takes several pages, even of these short contexts.
        monkeypatch.setattr("byheart.engines.transformers.device.launch.MAX_PARTS", 2)
    return DeviceAttention(DEVICE, request.param)


@pytest.fixture
def plain():
    return DeviceAttention(DEVICE, "torch")


@pytest.fixture
def random():
    return np.random.default_rng(0)
