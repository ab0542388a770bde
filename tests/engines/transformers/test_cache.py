"""PageCache, in a user's own calls of a model."""

import copy

import numpy as np
import peft
import pytest
import torch

from byheart import InputError
from byheart.transformers import PageCache
from tests.engines.transformers import folders
from tests.rig import distance

TOKENS = torch.tensor(np.random.default_rng(0).integers(0, 256, (1, 340)))
READ = 300  # past the sliding window, past LongRoPE's change, and in the middle of a page


def generate(model, tokens=TOKENS, **options):
    options |= {"max_new_tokens": 3, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    return torch.cat(model.generate(tokens, **options).logits).numpy()


def filled(model, pages="default", tokens=READ):
    cache = PageCache(model, pages)
    model(TOKENS[:, :tokens], cache=cache)
    return cache


@pytest.fixture
def llama(folder_of):
    return folders.load(folder_of("llama"), "byheart")


@pytest.mark.parametrize("family", folders.FAMILIES)
def test_generate_gives_what_it_gave_before_saving_and_after(folder_of, family, tmp_path):
    model = folders.load(folder_of(family))
    expected = generate(model)
    model.set_attn_implementation("byheart")
    assert distance(generate(model, cache=PageCache(model, "exact")), expected) < 0.01
    filled(model, "exact").save(tmp_path / "saved")
    model = folders.load(folder_of(family), "byheart")
    cache = PageCache.load(tmp_path / "saved", model, "exact")
    assert cache.get_seq_length() == READ
    assert distance(generate(model, cache=cache), expected) < 0.01


@pytest.mark.parametrize("family", ["llama", folders.RECURRENT])
def test_a_saved_cache_a_copy_and_the_original_answer_alike(folder_of, family, tmp_path):
    model = folders.load(folder_of(family), "byheart")
    cache = filled(model, tokens=100)
    cache.save(tmp_path / "saved")
    model(TOKENS[:, 100:READ], cache=cache)
    cache.save(tmp_path / "saved")
    others = [copy.deepcopy(cache), PageCache.load(tmp_path / "saved", model)]
    expected = generate(model, cache=cache)
    assert all(np.array_equal(generate(model, cache=other), expected) for other in others)
    cache.reset()
    assert np.array_equal(generate(model, cache=cache), generate(model, cache=PageCache(model)))


def test_a_file_is_refused_when_damaged_or_of_other_weights(llama, folder_of, tmp_path):
    path = tmp_path / "saved"
    filled(llama).save(path)
    with pytest.raises(InputError, match="another model"):
        PageCache.load(path, folders.load(folders.write(tmp_path / "other", seed=1), "byheart"))
    with pytest.raises(InputError, match="another size"):
        PageCache.load(path, llama, "default,size=128")
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="checksum"):
        PageCache.load(path, llama)
    with pytest.raises(InputError, match="No such file"):
        PageCache.load(tmp_path / "absent", llama)
    with pytest.raises(InputError, match="empty"):
        PageCache(llama).save(path)


def test_a_peft_model_has_caches_of_its_own(folder_of, tmp_path):
    adapter = folders.write_adapter(tmp_path / "adapter", folder_of("llama"))
    model = peft.PeftModel.from_pretrained(folders.load(folder_of("llama")), adapter)
    expected = generate(model)
    model.set_attn_implementation("byheart")
    filled(model, "exact").save(tmp_path / "saved")
    assert distance(generate(model, cache=PageCache.load(tmp_path / "saved", model, "exact")), expected) < 0.01
    with model.disable_adapter(), pytest.raises(InputError, match="adapter"):
        PageCache.load(tmp_path / "saved", model, "exact")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_beams": 2}, "one sequence"),
        ({"tokens": TOKENS.repeat(2, 1)}, "one sequence"),
        ({"attention_mask": (torch.arange(340) > 2).long()[None]}, "padding"),
        ({"prompt_lookup_num_tokens": 3}, "take tokens back"),
        ({"cache": None}, "Pass cache=PageCache"),
    ],
)
def test_what_it_cannot_do_is_refused(llama, options, message):
    with pytest.raises(InputError, match=message):
        generate(llama, **{"cache": PageCache(llama)} | options)


def test_another_attention_is_refused(llama):
    cache = PageCache(llama)
    llama.set_attn_implementation("sdpa")
    for call in (lambda: PageCache(llama), lambda: generate(llama, cache=cache)):
        with pytest.raises(InputError, match="set_attn_implementation"):
            call()


def test_an_interrupted_call_spoils_the_cache_loudly(llama):
    cache = PageCache(llama)
    with llama.model.layers[1].register_forward_pre_hook(lambda *_: 1 / 0), pytest.raises(ZeroDivisionError):
        llama(TOKENS, cache=cache)
    with pytest.raises(InputError, match="interrupted"):
        llama(TOKENS, cache=cache)


def test_a_change_of_rope_within_a_cache_is_refused(folder_of):
    model = folders.load(folder_of("phi3"), "byheart")
    with pytest.raises(InputError, match="changes its RoPE"):
        model(TOKENS[:, 200:], cache=filled(model, tokens=200))
    with pytest.raises(InputError, match="LongRoPE"):
        generate(model, cache=filled(model, tokens=200))


def test_default_pages_are_wider_than_those_that_sway_decisions(llama, tmp_path):
    for pages in ("k5v4", "default", "k6v5"):
        filled(llama, pages).save(tmp_path / pages)
    narrow, default, wide = ((tmp_path / pages).stat().st_size for pages in ("k5v4", "default", "k6v5"))
    assert narrow < wide <= default
