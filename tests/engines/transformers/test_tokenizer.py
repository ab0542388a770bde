import json
import random

import pytest
import transformers
from tokenizers import Tokenizer, models

from byheart.engines.json_tokenizer import JsonTokenizer
from byheart.models.folders import resolve_folder
from tests.models import originals

STYLES = {
    "gpt2": originals.byte_level,
    "llama3": originals.byte_level,
    "metaspace": originals.sentencepiece,
}


def saved(folder, tokenizer, **config):
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "config.json").write_text("{}")
    (folder / "tokenizer_config.json").write_text(json.dumps({"bos_token": "<s>", "eos_token": "</s>"} | config))
    return JsonTokenizer(folder, tokenizer.get_vocab_size() + 3)


@pytest.mark.parametrize("style", STYLES)
def test_any_text_comes_back_from_its_pieces_with_no_control_token(tmp_path, style):
    original = STYLES[style](style)
    original.add_tokens(["<|unflagged|>", "<think>"])
    tokenizer = saved(tmp_path, original)
    controls = {special.token for special in tokenizer.specials.values() if special.control}
    assert tokenizer.specials["<|unflagged|>"].control and tokenizer.endings == {original.token_to_id("</s>")}
    assert tokenizer.start == ([] if style == "gpt2" else [original.token_to_id("<s>")])
    assert tokenizer.encode("<think>") == [original.token_to_id("<think>")]
    rng, words = random.Random(0), [*tokenizer.specials, *"".join(originals.TEXTS), " the", "\0"]
    for text in [*originals.TEXTS, *("".join(rng.choices(words, k=30)) for _ in range(100))]:
        tokens = tokenizer.encode(text)
        assert controls.isdisjoint(tokens) and b"".join(map(tokenizer.piece, tokens)).decode() == text
    assert not any(map(tokenizer.piece, [*controls, tokenizer.size - 1]))


def test_a_control_token_in_the_vocabulary_itself_stays_text(tmp_path):
    original = Tokenizer(models.Unigram([("<unk>", 0), ("</s>", 0), *((letter, -3) for letter in "</s>a")], 0))
    original.add_special_tokens(["<unk>", "</s>"])
    tokenizer = saved(tmp_path, original)
    assert b"".join(map(tokenizer.piece, tokenizer.encode("a</s>a"))) == b"a</s>a"


def test_smollms_tokens_and_template_are_those_of_transformers():
    folder = resolve_folder("smollm2-135m")
    ours, theirs = JsonTokenizer(folder, 49152), transformers.AutoTokenizer.from_pretrained(folder)
    assert [ours.encode(text) for text in originals.TEXTS] == [theirs.encode(text) for text in originals.TEXTS]
    assert (ours.template, ours.eos_text, ours.start) == (theirs.chat_template, theirs.eos_token, [])
    assert ours.encode("a\ud800") == ours.encode("a?")
