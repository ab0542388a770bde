"""Each architecture against stock transformers, fresh and after a restart."""

import numpy as np
import pytest
import torch

from byheart.engines.base import Step
from byheart.models.folders import resolve_folder
from byheart.pages import EXACT
from tests.engines.transformers import folders
from tests.engines.transformers.folders import FAMILIES, RECURRENT
from tests.models import originals
from tests.rig import PAGE, distance, manual, prose, topic, user

CLOSE = 0.01  # float16 pages move these logits by 0.002 of their spread, and a wrong window by 0.1 or more
TOKENS = np.random.default_rng(0).integers(0, 256, 330).tolist()  # past the sliding and the original window
every_family = pytest.mark.parametrize("family", FAMILIES)


def stock(folder, tokens):
    return originals.logits(folders.load(folder), tokens)


def assert_as_stock(rig, folder, result, prompt, **options):
    tokens = rig.runner.prompter.build(rig.request(prompt, **options)).tokens
    assert distance(result.logits[0], stock(folder, tokens)[-1]) < CLOSE


@pytest.mark.parametrize("kernels", [None, "torch"])
@every_family
def test_logits_are_those_of_transformers(start, folder_of, family, kernels):
    engine, expected = start(folder_of(family), kernels=kernels).runner.engine, stock(folder_of(family), TOKENS)
    assert (engine.recurrent, engine.movable) == (family == RECURRENT, family != RECURRENT)
    ahead, behind = engine.new_context(EXACT), engine.new_context(EXACT)
    nothing, early = engine.run([Step(ahead, TOKENS[:200], False), Step(behind, TOKENS[:7], True, every=True)])
    first, second = engine.run([Step(behind, TOKENS[7:8], True, decoding=True), Step(ahead, TOKENS[200:325], True)])
    (draft,) = engine.run([Step(ahead, TOKENS[325:], True, decoding=True, every=True)])
    assert nothing is None
    for got, wanted in [(early, expected[:7]), (first, expected[7]), (second, expected[324]), (draft, expected[325:])]:
        assert got.shape == wanted.shape and distance(got, wanted) < CLOSE


@pytest.mark.parametrize("family", [*sorted(FAMILIES.keys() - {RECURRENT}), "cohere"])  # which pairs neighbours
def test_a_page_moves_by_each_layers_rope(start, folder_of, family):
    engine = start(folder_of(family)).runner.engine
    here, there = engine.new_context(EXACT), engine.new_context(EXACT)
    engine.run([Step(here, TOKENS[:PAGE], False)])
    there.attach(here.sealed(0), PAGE, 25)
    there.length += 25  # any more would put the page outside a sliding window
    moved, still = (engine.run([Step(context, TOKENS[PAGE:70], True)])[0] for context in (there, here))
    assert distance(moved, still) < CLOSE


@every_family
def test_a_pack_is_reused_after_a_restart(start, folder_of, family):
    folder = folder_of(family)
    pack = start(folder, pages="exact").read("notes", prose(1, 500))
    rig = start(folder, pages="exact")
    result = rig.ask("What of it?", packs=["notes"])
    assert result.cached_tokens >= pack.tokens and result.computed < PAGE
    assert_as_stock(rig, folder, result, "What of it?", packs=["notes"])


@every_family
def test_a_chat_resumes_and_branches_after_a_restart(start, folder_of, family):
    folder, messages = folder_of(family), [{"role": "system", "content": prose(1, 350)}]
    rig = start(folder, pages="exact")
    rig.turn(messages, prose(2, 200), chat="talk")
    earlier = list(messages)
    last = rig.turn(messages, prose(3, 200), chat="talk")

    rig, resumed = start(folder, pages="exact"), [*messages, user("And then?")]
    result = rig.ask(resumed, chat="talk")
    assert result.cached_tokens >= last.prompt_tokens - PAGE
    assert_as_stock(rig, folder, result, resumed)

    rig, branch = start(folder, pages="exact"), [*earlier, user("Something else.")]
    result = rig.ask(branch)
    assert result.computed < 2 * PAGE < result.cached_tokens
    assert_as_stock(rig, folder, result, branch)


def test_passages_are_pasted_where_pages_cannot_move(start, folder_of):
    rig, question = start(folder_of(RECURRENT), pages="exact"), f"What about {topic(7)}?"
    rig.read("manual", manual(range(30)))
    result = rig.ask(question, packs=["manual"])
    assert "pasted as text" in result.notes
    assert_as_stock(rig, folder_of(RECURRENT), result, question, packs=["manual"])


def test_recurrent_state_is_saved_and_a_wrong_one_refused(start, folder_of):
    engine = start(folder_of(RECURRENT)).runner.engine
    first, restored, forgetful = (engine.new_context(EXACT) for _ in range(3))
    engine.run([Step(first, TOKENS[:PAGE], False)])
    state = engine.save_state(first)
    assert engine.load_state(restored, state)
    assert not engine.load_state(restored, state[:-4]) and not engine.load_state(restored, np.full_like(state, 255))
    for context in (restored, forgetful):
        context.attach(first.sealed(0), PAGE, 0)
    expected, got, wrong = engine.run([Step(each, TOKENS[PAGE:70], True) for each in (first, restored, forgetful)])
    assert np.array_equal(got, expected) and distance(wrong, expected) > 10 * CLOSE


def test_longrope_keeps_the_factors_of_its_window(start, folder_of):
    folder, identities = folder_of("phi3"), set()
    # transformers picks its factors by the length of the text, so the start of a long one has the long factors.
    for window, length in [(folders.ORIGINAL_WINDOW, 100), (folders.WINDOW, len(TOKENS))]:
        engine = start(folder, context=window).runner.engine
        (got,) = engine.run([Step(engine.new_context(EXACT), TOKENS[:100], True)])
        assert distance(got, stock(folder, TOKENS[:length])[99]) < CLOSE
        identities.add(engine.identity)
    assert len(identities) == 2


def test_dynamic_rope_never_leaves_its_window(start, tmp_path):
    rope = {"rope_type": "dynamic", "factor": 4.0}
    folder = folders.write(tmp_path / "dynamic", max_position_embeddings=256, rope_parameters=rope)
    engine = start(folder, context=1024).runner.engine
    assert engine.window == 256 and engine.movable


def test_absolute_positions_do_not_move(start, tmp_path):
    folder = folders.write(tmp_path / "gpt2", "gpt2")
    engine = start(folder).runner.engine
    (got,) = engine.run([Step(engine.new_context(EXACT), TOKENS[:100], True)])
    assert not engine.movable and distance(got, stock(folder, TOKENS[:100])[-1]) < CLOSE


def test_minicpm_runs_without_its_own_code(start, tmp_path):
    """It is a Llama whose embeddings, residual branches and logits are scaled."""
    folder = folders.write(tmp_path / "minicpm")
    llama = folders.load(folder)
    with torch.no_grad():
        for name, parameter in llama.named_parameters():
            scales = {"embed_tokens": 12, "o_proj": 1.4 / 2**0.5, "down_proj": 1.4 / 2**0.5, "lm_head": 32 / 128}
            parameter.data = parameter * scales.get(name.split(".")[-2], 1)
    own = {"model_type": "minicpm", "architectures": ["MiniCPMForCausalLM"], "auto_map": {"AutoConfig": "own.Config"}}
    originals.edit(folder / "config.json", scale_emb=12, scale_depth=1.4, dim_model_base=32, **own)
    engine = start(folder).runner.engine
    (got,) = engine.run([Step(engine.new_context(EXACT), TOKENS[:100], True)])
    assert engine.movable and distance(got, originals.logits(llama, TOKENS[:100])[-1]) < CLOSE


def test_smollm_answers_from_a_stored_pack(start):
    text = "The harbour office opens at nine. " * 20 + "The keeper of the lighthouse is Marta Olsen."
    question = "Who is the keeper of the lighthouse?"
    pack = start("smollm2-135m").read("harbour", text)
    rig = start("smollm2-135m")
    result = rig.ask(question, packs=["harbour"], max_tokens=16)
    assert "Marta Olsen" in result.answer.text and result.cached_tokens >= pack.tokens and rig.runner.engine.movable
    tokens = rig.runner.prompter.build(rig.request(question, packs=["harbour"])).tokens
    expected = originals.logits(folders.load(resolve_folder("smollm2-135m"), dtype=torch.float32), tokens)[-1]
    ours, theirs = (torch.tensor(logits).log_softmax(0) for logits in (result.logits[0], expected))
    assert (theirs.exp() * (theirs - ours)).sum() < 0.05
