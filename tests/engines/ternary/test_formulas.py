"""Both engines against the reference."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from byheart.engines.base import Adapter, Step
from byheart.engines.ternary.states import read_states, write_states
from byheart.errors import InputError, ModelError
from byheart.pages import EXACT, PageFormat, instruction_sets
from tests.engines.ternary import checkpoints, reference

# Logits have a spread of 2. Keys and values are float16 even on exact pages.
TOLERANCE = {"ttt": 2e-3, "llama": 1e-2}


class Case:
    def __init__(self, path, load, arch, bases=0, settings=None, **sizes):
        self.config = checkpoints.config_of(arch, **sizes)
        self.tensors = checkpoints.tensors_of(self.config, bases)
        self.engine = load(checkpoints.write(path / "model", self.config, self.tensors), **settings or {})
        self.tokens = np.random.default_rng(1).integers(0, 258, 150).tolist()
        self.logits, self.states = reference.forward(self.config, self.tensors, self.tokens)

    def check(self):
        """A read without logits, one with every token's, and then decoding."""
        run, tokens = self.engine.run, self.tokens
        context = self.engine.new_context(EXACT) if self.config["arch"] == "llama" else None
        assert run([Step(context, tokens[:87], False)]) == [None]
        got = [*run([Step(context, tokens[87:145], True, every=True)])[0]]
        got += [run([Step(context, [token], True, decoding=True)])[0] for token in tokens[145:]]
        np.testing.assert_allclose(got, self.logits[87:], atol=TOLERANCE[self.config["arch"]], rtol=0)


@pytest.fixture
def case(tmp_path, load):
    return lambda *arguments, **options: Case(tmp_path, load, *arguments, **options)


@pytest.mark.parametrize("arch", ["ttt", "llama"])
@pytest.mark.parametrize("bases", [0, 1, 3, 8])
def test_weight_forms(case, arch, bases):
    case(arch, bases).check()


@pytest.mark.parametrize("arch", ["ttt", "llama"])
@pytest.mark.parametrize("kernels", instruction_sets())
def test_instruction_sets_and_threads(case, arch, kernels):
    case(arch, settings={"kernels": kernels, "threads": 2}).check()


@pytest.mark.parametrize(
    ("hidden", "heads", "kv_heads"), [(6, 3, 1), (70, 1, 1), (128, 2, 2), (200, 4, 1), (256, 1, 1)]
)
def test_head_sizes(case, hidden, heads, kv_heads):
    case("llama", hidden_dim=hidden, n_heads=heads, n_kv_heads=kv_heads, intermediate_dim=37, rope_theta=500).check()


@pytest.mark.parametrize(("hidden", "rate"), [(22, 0.1), (132, 1), (64, 0)])
def test_state_sizes(case, hidden, rate):
    case("ttt", hidden_dim=hidden, intermediate_dim=37, inner_lr=rate).check()


def test_sequences_in_one_run_do_not_change_each_other(case):
    made = case("llama")
    engine, tokens = made.engine, made.tokens

    def steps():
        contexts = [engine.new_context(PageFormat.parse("default")) for _ in range(4)]
        for index, context in enumerate(contexts):
            engine.run([Step(context, tokens[: 30 * index + 1], False)])
        return [
            Step(contexts[0], [1], True, decoding=True),
            Step(contexts[1], tokens[:9], False),
            Step(contexts[2], [3, 4, 5], True, decoding=True, every=True),
            Step(contexts[3], tokens[:20], True),
        ]

    for together, step in zip(engine.run(steps()), steps(), strict=True):
        np.testing.assert_array_equal(together, engine.run([step])[0], strict=True)


def test_moved_pages_give_the_same_logits(case):
    made = case("llama")
    read, moved = made.engine.new_context(EXACT), made.engine.new_context(EXACT)
    made.engine.run([Step(read, made.tokens[:64], False)])
    moved.length = 1000
    moved.attach(read.sealed(0), 64, 1000)
    (logits,) = made.engine.run([Step(moved, made.tokens[64:70], True)])
    np.testing.assert_allclose(logits, made.logits[69], atol=TOLERANCE["llama"])


def test_learning_is_the_layers_own_update(case):
    made = case("ttt", settings={"batch": 128})
    engine, tokens = made.engine, made.tokens
    whole = engine.learn(tokens)
    np.testing.assert_allclose(whole, made.states, atol=1e-4)
    start = engine.learn(tokens[:41])
    kept = start.copy()
    assert np.array_equal(engine.learn(tokens[41:], start), whole) and np.array_equal(start, kept)
    losses = np.log(np.exp(made.logits).sum(1))[:-1] - made.logits[np.arange(149), tokens[1:]]
    np.testing.assert_allclose(engine.losses(tokens), losses, atol=2e-3)
    np.testing.assert_allclose(engine.losses(tokens[41:], start), losses[41:], atol=2e-3)
    assert len(engine.losses(tokens[:1])) == len(engine.losses([])) == 0


def test_learning_on_other_threads_leaves_the_sequence_alone(case):
    made = case("ttt", settings={"threads": 2})
    with ThreadPoolExecutor(2) as pool:
        learned = [pool.submit(made.engine.learn, made.tokens) for _ in range(6)]
        made.check()
    assert all(np.array_equal(each.result(), learned[0].result()) for each in learned)


def test_a_sequence_starts_from_its_memory(case, tmp_path, home):
    made = case("ttt")
    engine, tokens, path = made.engine, made.tokens, tmp_path / "memory.safetensors"
    write_states(path, engine.learn(tokens[:100]))
    adapter, before = Adapter.of(path, home), path.read_bytes()
    for _ in range(2):  # asking does not change it
        engine.trim(0)
        engine.run([Step(None, tokens[100:103], False, adapter)])
        np.testing.assert_allclose(
            engine.run([Step(None, tokens[103:105], True, adapter)])[0], made.logits[104], atol=2e-3
        )
    assert path.read_bytes() == before
    engine.trim(0)
    halved = reference.forward(made.config, made.tensors, [7], read_states(path, (2, 24)) / 2)[0][0]
    np.testing.assert_allclose(engine.run([Step(None, [7], True, replace(adapter, scale=0.5))])[0], halved, atol=2e-3)
    engine.trim(0)
    made.check()


def test_snapshots(case):
    made = case("ttt")
    engine = made.engine
    engine.run([Step(None, made.tokens[:87], False)])
    saved, step = engine.save(), Step(None, made.tokens[87:90], True)
    (first,) = engine.run([step])
    assert engine.restore(saved) and np.array_equal(engine.run([step])[0], first)
    for damaged in (saved[:-1], np.full_like(saved, 255)):
        assert engine.restore(saved) and not engine.restore(damaged)
        made.check()


def test_what_cannot_be_learned_is_refused(case, tmp_path):
    with pytest.raises(ModelError, match="inner_lr is 0"):
        case("ttt", inner_lr=0).engine.learn([1, 2])
    with pytest.raises(ModelError, match="Lower inner_lr"):
        case("ttt", inner_lr=5).engine.learn([1] * 100)
    with pytest.raises(InputError, match=r"\[2, 96, 96\]"):
        case("ttt").engine.learn([1], np.zeros((2, 96, 96), np.float32))
    with pytest.raises(InputError, match="ferry"):
        case("llama").engine.holding(Adapter(tmp_path, "", name="ferry"))
