"""Intervals, scores and divergence, against values worked out elsewhere."""

import numpy as np
import pytest

from byheart.engines.base import Step
from byheart.engines.registry import open_engine
from byheart.jobs.compare import intervals
from byheart.jobs.compare.forcing import Divergence, Prefill, fidelity, split
from byheart.jobs.compare.suites import scoring
from byheart.pages import EXACT, PageFormat
from byheart.settings import load_settings


def ends(estimate):
    return estimate.low, estimate.high


def test_intervals_match_their_formulas():
    assert ends(intervals.share([True] * 8 + [False] * 2)) == pytest.approx((0.4902, 0.9433), abs=1e-4)
    assert ends(intervals.mean([1, 2, 3])) == pytest.approx((2 - 2.484, 2 + 2.484), abs=1e-3)
    assert intervals.mean(range(11)).high == pytest.approx(5 + 2.228, abs=0.005)
    assert intervals.ratio([2, 4, 6], [1, 2, 3]).low == pytest.approx(2)
    assert ends(intervals.mean([5])) == ends(intervals.mean(range(20), block=16)) == (None, None)
    same = intervals.share_difference([True] * 20, [True] * 20)
    assert same.low < same.value == 0 < same.high


def test_intervals_cover_the_truth():
    rng, paired, blocked = np.random.default_rng(0), 0, 0
    for _ in range(400):
        theirs = rng.random(60) < 0.6
        ours = theirs & (rng.random(60) < 0.9)
        low, high = ends(intervals.share_difference(ours.tolist(), theirs.tolist()))
        paired += low <= -0.06 <= high
        low, high = ends(intervals.positive_mean(rng.exponential(size=64).repeat(4), block=16))
        blocked += low <= 1 <= high
    assert paired > 368 and blocked > 368


@pytest.mark.parametrize(
    ("answer", "golds", "contains", "equals", "f1"),
    [
        ("The Denver Broncos.", ["denver broncos"], True, True, 1),
        ("It was the Broncos", ["Panthers", "Denver Broncos"], False, False, 0.4),
        ("“Paris”", ["Paris"], True, True, 1),
        ("", ["Paris"], False, False, 0),
        ("是北京。", ["北京"], True, False, 0.8),
    ],
)
def test_scores(answer, golds, contains, equals, f1):
    assert (scoring.contains(answer, golds), scoring.equals(answer, golds)) == (contains, equals)
    assert scoring.f1(answer, golds) == pytest.approx(f1)


def test_divergence_is_from_the_reference():
    p, q = np.log([[0.75, 0.25]]) + 3, np.log([[0.4, 0.6]])
    found = Divergence.of(p, q, [1]).estimates()
    assert found["kl"].value == pytest.approx(0.75 * np.log(0.75 / 0.4) + 0.25 * np.log(0.25 / 0.6))
    assert found["top1"].value == 0
    assert found["perplexity"].value == pytest.approx(1 / 0.6)
    assert found["perplexity_ratio"].value == pytest.approx(0.25 / 0.6)


@pytest.fixture
def engine(home, tiny_path):
    engine = open_engine(load_settings(model=str(tiny_path)))
    yield engine
    engine.close()


TOKENS = np.random.default_rng(1).integers(0, 256, 512 + 1 + 150).tolist()


@pytest.mark.parametrize("text", ["exact", "k4v3", "k4v3,size=32,recent=64"])
def test_forcing_gives_the_logits_of_decoding_token_by_token(engine, text):
    pages, (read, (question, answer)) = PageFormat.parse(text), split(TOKENS, 150)
    context = engine.new_context(pages)
    for start in (0, 256):
        engine.run([Step(context, read[start : start + 256], False)])
    context.close()
    stepped = np.array([engine.run([Step(context, [t], True, decoding=True)])[0] for t in TOKENS[512:-1]])
    forced = Prefill(engine, pages, [read]).logits([(question, answer)])
    assert Divergence.of(stepped, forced, answer).kl.mean() < 1e-3


def test_fewer_bits_diverge_more_and_every_byte_is_counted(engine):
    texts = ["exact", "k8v8", "k5v4", "k5v4,recent=128", "k2v2,first=0,recent=0"]
    exact, wide, usual, recent, narrow = fidelity(engine, TOKENS, map(PageFormat.parse, texts), 150)
    kls = [each.divergence.kl.mean() for each in (exact, wide, recent, usual, narrow)]
    assert kls[0] == 0 and kls == sorted(set(kls))
    whole, compressed = (pages.block_bytes(engine.shape) for pages in (EXACT, PageFormat(5, 4)))
    values = 512 * 2 * np.prod(engine.shape)
    assert usual.bits == recent.bits == 8 * (whole + 7 * compressed) / values
    assert recent.bits_with_recent == 8 * (3 * whole + 5 * compressed) / values
    assert 2 < narrow.bits == narrow.bits_with_recent < 2.5
