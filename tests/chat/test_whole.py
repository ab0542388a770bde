"""Which packs are attached whole."""

import pytest

from byheart.chat.prompt import SHORT_PACK
from byheart.errors import WindowError
from tests.rig import PAGE, manual, topic

SHORT, LONG, PAST_THE_WINDOW = manual(range(4)), manual(range(8)), manual(range(12))


def attached(answer):
    return [pack["attached"] for pack in answer.trace["packs"]]


def test_a_short_pack_and_any_file_that_fits_are_whole_and_a_long_pack_gives_passages(rig):
    short, long = rig.read("short", SHORT), rig.read("long", LONG)
    assert short.whole and short.read_tokens == short.tokens <= SHORT_PACK
    assert not long.whole and long.read_tokens == 0 and long.tokens > SHORT_PACK
    assert attached(rig.ask(topic(2), packs=["short"]).answer) == ["whole"]
    assert attached(rig.ask(topic(2), file=LONG).answer) == ["whole"]
    result = rig.ask(topic(2), packs=["long"])
    assert attached(result.answer) == ["passages"] and result.prompt_tokens < SHORT_PACK / 2


def test_a_long_pack_is_read_and_attached_whole_when_asked(rig):
    pack = rig.read("long", LONG, whole=True)
    result = rig.ask(topic(2), packs=["long"], whole=True)
    assert pack.whole and attached(result.answer) == ["whole"]
    assert result.cached_tokens >= pack.tokens > SHORT_PACK and result.computed < PAGE


def test_whole_never_gives_less_than_all(rig):
    assert not rig.read("vast", PAST_THE_WINDOW, whole=True).whole
    rig.read("short", SHORT)
    rig.read("long", LONG)
    for packs in (["vast"], ["short", "long"]):
        with pytest.raises(WindowError):
            rig.ask(topic(2), packs=packs, whole=True)
