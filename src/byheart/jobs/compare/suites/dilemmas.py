"""Generated prompts for the decisions suite: tools, JSON and code, each with questions that may go either way."""

import itertools
import json
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from byheart.protocol import Request, Tool

_THINGS = ("invoice", "ticket", "branch", "file", "meeting", "shipment", "customer", "report", "server", "message")
_ACTIONS = ("list", "read", "create", "delete", "search", "update", "archive", "export", "compare", "restore")
_FIELDS = ("name", "owner", "folder", "limit", "since", "label", "format", "reason", "region", "priority")
_NAMES = ("Abara", "Brandt", "Costa", "Dubois", "Eriksen", "Fujita", "Gomez", "Horvat", "Ivanov", "Jones", "Khan")
_CITIES = ("Lisbon", "Oslo", "Quito", "Nairobi", "Osaka", "Perth", "Gdansk", "Tucson")
_RULES = (
    "Before you {action} a {thing}, make sure that its {field} is what the user meant.",
    "If the {field} of a {thing} is missing, ask the user for it instead of guessing.",
    "Never {action} more than {number} of the user's {thing}s in one step.",
    "When a user asks about a {thing}, keep your answer short and mention its {field}.",
    "Prefer a tool to your own memory when you need to {action} a {thing}.",
    "- A {thing} whose {field} changed in the last {number} days needs no confirmation.\n",
    "Explain in one sentence why you {action} a {thing}, unless that is obvious.\n\n",
)
_REQUESTS = (
    "Please {action} the {thing} from last week.",
    "How would I {action} a {thing}?",
    "Is there a {thing} for {person}?",
    "What is the {field} of my latest {thing}?",
    "Can you {action} {thing}s?",
    "{person} wants to {action} {thing} {number}.",
    "I need help with a {thing}.",
    "Hello! I have a question about a {thing}.",
    "Explain what {action}_{thing} does.",
    "Why would someone {action} a {thing}?",
    "Thank you. Is there anything that I should know about {thing}s?",
    "I am not sure whether to {action} the {thing}.",
)


@dataclass(frozen=True)
class Copy:
    """An answer that the model is made to give. Only its `value`, which stands in the prompt, is scored."""

    request: Request
    lead: str
    value: str


@dataclass(frozen=True)
class Dilemma:
    """Requests that differ only in their last message."""

    task: str
    choices: list[Request]  # scored at the answer's first token
    copies: list[Copy] = field(default_factory=list)


def dilemmas(length: int, questions: int, seed: str, count: Callable[[str], int]) -> Iterator[Dilemma]:
    """One of each task, with about `length` tokens by `count`."""
    for make in (_tools, _records, _code):
        draw = random.Random(f"{seed} {make.__name__}")
        yield make(draw, _Budget(length, count), questions)


@dataclass(frozen=True)
class _Budget:
    tokens: int
    count: Callable[[str], int]

    def take(self, texts: Iterator[str], share: float = 1) -> list[str]:
        """At least two."""
        taken, left = [next(texts), next(texts)], self.tokens * share
        left -= sum(map(self.count, taken))
        for text in texts:
            if (left := left - self.count(text)) < 0:
                break
            taken.append(text)
        return taken


def _tools(draw: random.Random, budget: _Budget, questions: int) -> Dilemma:
    def described(action: str, thing: str) -> str:
        fields = draw.sample(_FIELDS, draw.randrange(1, 4))
        properties = {name: {"type": "string", "description": f"The {name} of the {thing}."} for name in fields}
        parameters = {"type": "object", "properties": properties, "required": fields[:1]}
        description = f"Use this to {action} a {thing} by its {fields[0]}."
        return json.dumps({"name": f"{action}_{thing}", "description": description, "parameters": parameters})

    pairs = draw.sample(list(itertools.product(_ACTIONS, _THINGS)), len(_ACTIONS) * len(_THINGS))
    tools = [Tool(**json.loads(text)) for text in budget.take(itertools.starmap(described, pairs), 0.5)]
    rules = budget.take((_fill(draw, draw.choice(_RULES)) + " " for _ in itertools.count()), 0.4)
    system = "You are an assistant in an office. Follow these rules.\n\n" + "".join(rules).strip()
    choices, copies = [], []
    for _ in range(questions):
        tool = draw.choice(tools)
        action, thing = tool.name.split("_")
        choices.append(_request(system, _fill(draw, draw.choice(_REQUESTS), action=action, thing=thing), tools))
        asked = _request(system, f"Which parameter does {tool.name} require?", tools)
        copies.append(Copy(asked, f"{tool.name} requires the parameter", f" {tool.parameters['required'][0]}"))
    return Dilemma("tools", choices, copies)


def _records(draw: random.Random, budget: _Budget, questions: int) -> Dilemma:
    def record(number: int) -> str:
        fields = {"order": number, "customer": draw.choice(_NAMES), "city": draw.choice(_CITIES)}
        amounts = {"total": draw.randrange(100, 1000), "paid": draw.random() < 0.5}
        return json.dumps({**fields, **amounts, "code": f"{draw.getrandbits(24):06X}"})

    lines = budget.take(map(record, itertools.count(draw.randrange(1000, 5000), 7)))
    system = "Answer from these orders.\n\n[\n" + ",\n".join(lines) + "\n]"
    choices, copies = [], []
    for number in range(questions):
        one, other = map(json.loads, draw.sample(lines, 2))
        question = (
            f"Has order {one['order']} been paid? Answer yes or no.",
            f"Is the total of order {one['order']} larger than that of order {other['order']}? Answer yes or no.",
            f"To which city does order {one['order']} go? Give the city alone.",
        )[number % 3]
        choices.append(_request(system, question))
        asked = _request(system, f"What is the code of order {other['order']}?")
        copies.append(Copy(asked, f"The code of order {other['order']} is", f" {other['code']}"))
    return Dilemma("JSON", choices, copies)


def _code(draw: random.Random, budget: _Budget, questions: int) -> Dilemma:
    names = ["_".join(words) for words in itertools.product(_ACTIONS, _THINGS, _FIELDS)]
    limits = {name: draw.randrange(1000, 10000) for name in draw.sample(names, len(names))}

    def function(name: str) -> str:
        _, thing, key = name.split("_")
        over = draw.choice(["return None", f'raise ValueError("too many {thing}s")'])
        result = draw.choice(
            [f"[item.{key} for item in {thing}s]", f"sorted({thing}s, key=by_{key})", f"len({thing}s)"]
        )
        signature = f"def {name}({thing}s, limit={limits[name]}):"
        return f"{signature}\n    if len({thing}s) > limit:\n        {over}\n    return {result}\n"

    functions = budget.take(map(function, limits))
    system = "You review this module.\n\n```python\n" + "\n\n".join(functions) + "```"
    choices, copies = [], []
    for number in range(questions):
        one, other = draw.sample(list(limits)[: len(functions)], 2)
        question = (
            f"Can {one} raise an exception? Answer yes or no.",
            f"Does {one} return a list? Answer yes or no.",
            f"Improve {one}.",
        )[number % 3]
        choices.append(_request(system, question))
        asked = _request(system, f"What is the default limit of {other}?")
        copies.append(Copy(asked, f"The default limit of {other} is", f" {limits[other]}"))
    return Dilemma("code", choices, copies)


def _fill(draw: random.Random, sentence: str, **given: str) -> str:
    words = {"action": _ACTIONS, "thing": _THINGS, "field": _FIELDS, "person": _NAMES}
    drawn = {name: draw.choice(choices) for name, choices in words.items()}
    return sentence.format(**drawn | given, number=draw.randrange(2, 40))


def _request(system: str, question: str, tools: list[Tool] | None = None) -> Request:
    """With no reasoning, so that the first token is the answer's own."""
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    return Request(messages, tools=tools or (), reasoning=False)
