"""Seeded prose of any length, for runs without the user's own text.

Its people keep their trades, towns and possessions throughout, so that predicting it takes attention far back.
"""

import random
from collections.abc import Iterator

_WORDS = {
    "trade": "baker,cooper,surveyor,weaver,ferryman,glazier,printer,midwife,beekeeper,mason,tanner,clockmaker,"
    "schoolteacher,apothecary,carter,brewer,saddler,gardener",
    "thing": "brass telescope,cracked violin,grey mare,map of the coast,silver thimble,walnut chest,tame crow,"
    "red umbrella,set of scales,book of tides,copper kettle,flat-bottomed boat,sheepdog,chess set",
    "goods": "barley,salt,timber,wool,candles,cider,slate,linen,rope,honey,nails,paper,dried fish,lamp oil,apples",
    "place": "mill,harbour,bridge,chapel,orchard,quarry,market hall,school,toll house,granary,ford,inn,lighthouse",
    "season": "early spring,late spring,midsummer,the harvest,late autumn,the first frost,midwinter,the thaw",
    "weather": "a week of rain,a thick fog,an east wind,a long drought,heavy snow,a hailstorm,an unusual heat",
    "mood": "with some reluctance,in good spirits,without a word,after much argument,to everyone's surprise,"
    "against all advice,sooner than expected",
    "day": "Monday,Tuesday,Wednesday,Thursday,Friday,Saturday,Sunday",
}
_SENTENCES = (
    "In {season}, {name} left {town} for {other_town} with {number} crates of {goods}.",
    "{name}, the {trade} of {town}, was seen at the {place} on {day}.",
    "Nobody in {town} had forgotten how {name} came by the {thing}.",
    "After {weather}, the road to the {place} could not be used for {number} days.",
    "{other_name} wrote from {other_town} to ask what a {trade} would charge for the work.",
    "The price of {goods} rose by {number} pence, and the council met {mood}.",
    '"I would sooner part with my {thing}," said {name}, and the matter was dropped.',
    "It was {other_name} who noticed that the roof of the {place} had begun to sag.",
    "The two of them agreed, {mood}, to share the cost of the {goods}.",
    "According to the parish register, {name} was born in {year} and never married.",
    "A quarrel broke out over who should repair the {place}, and it lasted until {season}.",
    "Why {other_name} should want a second {other_thing} was never explained.",
    "On {day} evening the {trade} and the {other_trade} walked down to the {place} together.",
    "Travellers from {other_town} complained of {weather}, but they paid well for {goods}.",
    "{name} lent the {thing} to {other_name}, who returned it {mood}.",
    "Some said that the {place} was older than {town} itself, though no document proves it.",
    "By then {number} families depended on the trade in {goods}.",
    "Being a {other_trade}, {other_name} took a different view, and said so in public.",
    "If the {goods} had arrived on time, {name} would have stayed in {town}.",
    "The children of {other_town} still sing a song about {other_name} and the {other_thing}.",
    "What remained of the money went to the {place}, which opened again in {season}.",
    "There is a drawing of {name} holding the {thing}, made during {weather}.",
    '"Ask the {other_trade} in {other_town}," was all the answer that anyone got.',
    "The accounts for that year list {number} barrels of {goods} and a debt to {other_name}.",
)
_SYLLABLES = "al bren cor dun el fal gor hal is jor kel lin mar nor os per ros sel tam ul ven wil"
_PEOPLE = 24


def chronicle(characters: int, seed: int | str) -> str:
    """Generate at least so many characters of prose. A longer text starts with the shorter one of the same seed."""
    paragraphs, text = _paragraphs(random.Random(seed)), []
    while characters > 0:
        text.append(next(paragraphs))
        characters -= len(text[-1])
    return "\n\n".join(text)


def _paragraphs(draw: random.Random) -> Iterator[str]:
    def word(kind: str) -> str:
        return draw.choice(_WORDS[kind].split(","))

    def name(*endings: str) -> str:
        return ("".join(draw.sample(_SYLLABLES.split(), 2)) + draw.choice(endings)).capitalize()

    people = [
        {
            "name": f"{name('a', 'o', '')} {name('son', 'by', 'er')}",
            "town": name("ford", "wick", "mouth"),
            "year": str(draw.randrange(1740, 1790)),
            "trade": word("trade"),
            "thing": word("thing"),
        }
        for _ in range(_PEOPLE)
    ]
    while True:
        one, other = draw.sample(people, 2)
        cast = one | {f"other_{key}": value for key, value in other.items()}
        yield " ".join(
            sentence.format_map({kind: word(kind) for kind in _WORDS} | {"number": draw.randrange(3, 90)} | cast)
            for sentence in draw.sample(_SENTENCES, draw.randrange(3, 8))
        )


def filler(text: str, characters: int, seed: int | str) -> str:
    """Return at least so many characters: the user's text, repeated if need be, or else a chronicle."""
    return "\n\n".join([text] * (characters // len(text) + 1)) if text else chronicle(characters, seed)
