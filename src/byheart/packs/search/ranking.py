"""Search: which passages and packs really match a question, alone or as a follow-up in a chat."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from byheart.packs.chunking import Passage
from byheart.packs.packfile import PackFile
from byheart.packs.search import words
from byheart.packs.search.scoring import Collection, Fit

RUNNER_UP = 0.5  # the share of the best score that a further passage needs
SECOND_PACK = 0.8

_EARLIER_TURNS = 8
_FADING = 0.6


@dataclass(frozen=True)
class Hit:
    pack: str
    passage: Passage
    score: float
    excerpt: str
    namespace: str = ""  # the pack's: a key's pack and a shared one may have the same name


def search(
    packs: Sequence[PackFile],
    query: str,
    limit: int = 4,
    *,
    earlier: Sequence[str] = (),
    words_only: bool = False,
    share: float = RUNNER_UP,
) -> list[Hit]:
    """The best passages for `query`, best first, or none when nothing really matches.

    `earlier` holds a chat's turns, oldest first. `words_only` never loads the embedding model. A passage needs
    `share` of the best one's score.
    """
    if not packs:
        return []
    collection = Collection(packs, words_only=words_only)
    fit = _in_chat(collection, query, earlier)
    if not _matches(fit).any():
        return []
    scores = fit.score
    close = np.flatnonzero(scores >= share * scores.max())
    hits: dict[str, Hit] = {}
    for index in close[np.argsort(-scores[close], kind="stable")]:
        if len(hits) >= limit:
            break
        pack, passage = collection.passage(int(index))
        if passage.prompt not in hits:  # a second copy would tell the model nothing
            excerpt = words.excerpt(passage.text, fit.weights)
            hits[passage.prompt] = Hit(pack.name, passage, round(float(scores[index]), 4), excerpt, pack.namespace)
    return list(hits.values())


def choose_packs(packs: Sequence[PackFile], query: str, *, earlier: Sequence[str] = ()) -> list[PackFile]:
    """The one or two packs that `query` is about, best first, or none."""
    if not packs:
        return []
    collection = Collection(packs)
    fit = _in_chat(collection, query, earlier)
    best = np.maximum.reduceat(np.where(_matches_clearly(fit), fit.score, 0), collection.starts[:-1])
    chosen = np.argsort(-best, kind="stable")[:2]
    return [collection.packs[index] for index in chosen if best[index] > SECOND_PACK * best.max()]


def _matches(fit: Fit) -> NDArray[np.bool_]:
    """For packs that the user named. Meaning is enough alone, and shared words lower its bar."""
    by_words = np.isnan(fit.cosine) & ((fit.coverage >= 0.4) | (fit.evidence >= 1.5))
    # Among many passages, some are close by chance.
    bar = 0.3 + 0.045 * math.log10(max(len(fit.score) / 10, 1))
    return (fit.cosine + 0.25 * fit.coverage >= bar) | by_words | (fit.coverage >= 0.99) | fit.exact


def _matches_clearly(fit: Fit) -> NDArray[np.bool_]:
    """For `-p auto`. Small talk has few words, which some passage always covers, so rare ones must agree."""
    by_words = np.isnan(fit.cosine) & (fit.coverage >= 0.4) & (fit.evidence >= 1.5)
    return (fit.cosine + 0.1 * fit.evidence * fit.coverage >= 0.37) | by_words | fit.exact


def _stands_alone(fit: Fit) -> bool:
    """Whether a passage fits so well that the question must have named its own subject."""
    by_words = (fit.evidence >= 1.8) & (fit.coverage >= 0.6)
    by_meaning = (fit.cosine + 0.25 * fit.coverage >= 0.65) & (len(fit.weights) > 1)
    return bool((by_words | by_meaning | fit.exact).any())


def _in_chat(collection: Collection, query: str, earlier: Sequence[str]) -> Fit:
    """The fit of `query`, with its subject taken from earlier turns when it names none."""
    own = collection.fit(query)
    refers = words.refers_back(query)
    if not earlier or not (refers or words.is_terse(query)) or _stands_alone(own):
        return own
    turns = _topical_turns(collection, earlier)
    if not turns:
        return own
    # A recent turn counts for more, and so does one that says more than "In 1950."
    says = np.array([min(turn.evidence.max(), 2) + 0.1 for turn in turns])
    subject = np.average([turn.score for turn in turns], 0, says * _FADING ** np.arange(len(turns)))
    # The more the question says, the less the chat does. With no word that refers back, it only settles ties.
    share = 1 / (1 + len(own.weights) ** 2 / 3) if refers else 0.25
    score = own.score + share * (subject - own.score)
    if not refers:
        return replace(own, score=score)
    best = int(score.argmax())
    if len(own.weights) > 3 and own.coverage[best] < 0.25:  # it has a subject, which the chat's passage lacks
        return own
    # Whether the chat is about a pack at all is judged by its turn that fits best.
    about = max(turns, key=lambda turn: turn.score[best])
    weights = {string: weight / 4 for string, weight in about.weights.items()} | own.weights
    return replace(own if _matches_clearly(own)[best] else about, score=score, weights=weights)


def _topical_turns(collection: Collection, earlier: Sequence[str]) -> list[Fit]:
    """The latest turns that match a passage and are no follow-ups themselves, newest first."""
    fits = [(turn, collection.fit(turn)) for turn in reversed(earlier[-_EARLIER_TURNS:])]
    matching = [(turn, fit) for turn, fit in fits if _matches(fit).any()]
    return [fit for turn, fit in matching if len(fit.weights) > 2 or not words.refers_back(turn)]
