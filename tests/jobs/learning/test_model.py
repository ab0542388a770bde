import pytest
import torch
from peft import PeftModel

from byheart.jobs.learning.data.examples import Example
from byheart.jobs.learning.model import LoraModel, _to_gradient
from byheart.jobs.learning.source import find_source
from byheart.jobs.learning.weights import load_adapter, load_model, save_adapter
from byheart.settings import load_settings
from tests.models import originals

EXAMPLES = [Example((1, 5), (7, 8, 9), 2, (9, 4)), Example((), (6, 7), 1, (3,)), Example((1, 5), (20,), 1, (8,))]


@pytest.mark.parametrize("family", ["llama", "mistral", "qwen2", "qwen3", "gemma3_text", "granitemoehybrid", "smollm3"])
def test_packed_examples_on_cached_layers_score_as_peft_does_on_each_alone(family, tmp_path):
    own = {"granitemoehybrid": originals.GRANITE4 | {"shared_intermediate_size": 96}, "smollm3": originals.SMOLLM3}
    originals.save(tmp_path / "model", family, head_dim=32, **own.get(family, {}))
    settings = load_settings(tmp_path, model=f"transformers:{tmp_path / 'model'}", dtype="float32")
    source = find_source(settings)
    model = LoraModel(load_model(source, settings), [1])
    save_adapter(tmp_path / "peft", model.module, {1: (torch.randn(4, 96), torch.randn(128, 4))})
    model.prepare(EXAMPLES[::-1], load_adapter(tmp_path / "peft"), lambda count: True)
    plain = PeftModel.from_pretrained(load_model(source, settings), tmp_path / "peft")
    for example, loss in zip(EXAMPLES, model.backward(EXAMPLES), strict=True):
        logits = plain(torch.tensor([example.opening + example.tokens])).logits[0, -example.scored :]
        expected = torch.nn.functional.cross_entropy(logits, torch.tensor(example.targets), reduction="sum")
        assert loss == pytest.approx(expected.item(), abs=1e-3, rel=1e-3)


def test_the_gradient_of_a_loss_is_autograds():
    logits = torch.randn(5, 40, generator=torch.Generator().manual_seed(0), requires_grad=True)
    wanted, tokens = logits.detach().flip(1).softmax(1).topk(6)
    listed = logits.softmax(1).gather(1, tokens)
    expected = -(wanted * listed.log()).sum() - ((1 - wanted.sum(1)) * (1 - listed.sum(1)).log()).sum()
    expected.backward()
    ours = logits.detach().clone()
    assert _to_gradient(ours, tokens, wanted) == pytest.approx(expected.item(), rel=1e-5)
    torch.testing.assert_close(ours, logits.grad)


def test_a_bare_gguf_loads(tmp_path, tiny_path):
    settings = load_settings(tmp_path, model=str(tiny_path))
    assert find_source(settings) == tiny_path
    assert len(load_model(tiny_path, settings).model.layers) == 2
