import dataclasses

import peft
import pytest

from byheart import ModelError
from byheart.engines.base import Adapter, Step
from byheart.pages import EXACT
from tests.engines.transformers import folders
from tests.models import originals
from tests.rig import distance

TOKENS = list(range(40, 80))


def logits(engine, adapter=None):
    return engine.run([Step(engine.new_context(EXACT), TOKENS, True, adapter)])[0]


def by_peft(folder, adapter):
    return originals.logits(peft.PeftModel.from_pretrained(folders.load(folder), adapter.path), TOKENS)[-1]


@pytest.fixture
def adapter_of(folder_of, tmp_path, home):
    def write(name, model=None, **options):
        return Adapter.of(folders.write_adapter(tmp_path / name, model or folder_of("llama"), **options), home)

    return write


@pytest.mark.filterwarnings("error")
def test_adapters_switch_scale_and_make_way(start, folder_of, adapter_of):
    folder = folder_of("llama")
    engine = start(folder, adapters=1).runner.engine
    plain, dora = adapter_of("plain"), adapter_of("dora", seed=1, use_dora=True, target_modules=["v_proj", "up_proj"])
    base = logits(engine)
    for adapter in (plain, dora, plain):
        got = logits(engine, adapter)
        assert distance(got, by_peft(folder, adapter)) < 0.01 and distance(got, base) > 0.1
        assert list(engine._model.peft_config) == [adapter.digest]
    halved = adapter_of("halved", lora_alpha=4)
    assert distance(logits(engine, dataclasses.replace(plain, scale=0.5)), by_peft(folder, halved)) < 0.01
    with engine.holding(plain):
        logits(engine, dora)
        assert len(engine._model.peft_config) == 2
    assert distance(logits(engine), base) == 0


def test_an_adapter_that_is_refused_leaves_the_model_as_it_was(start, folder_of, adapter_of, tmp_path):
    engine, good = start(folder_of("llama")).runner.engine, adapter_of("good")
    base, adapted = logits(engine), logits(engine, good)
    changed = adapter_of("changed", seed=2)
    adapter_of("changed", seed=3)
    refused = [
        (adapter_of("wider", folder_of("qwen3")), "does not fit"),
        (adapter_of("deeper", folders.write(tmp_path / "three", num_hidden_layers=3)), "does not fit"),
        (adapter_of("shallower", folders.write(tmp_path / "one", num_hidden_layers=1)), "does not fit"),
        (adapter_of("rewriting", init_lora_weights="pissa"), "more than a plain LoRA"),
        (changed, "changed while"),
    ]
    for adapter, message in refused:
        with pytest.raises(ModelError, match=message):
            logits(engine, adapter)
        assert distance(logits(engine), base) == 0 and distance(logits(engine, good), adapted) == 0
