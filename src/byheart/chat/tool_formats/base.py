"""The description of a tool-call format."""

from collections.abc import Sequence
from dataclasses import dataclass

PARAMETER, PARAMETER_END, FUNCTION_END = "<parameter=", "\n</parameter>\n", "</function>"  # of XML arguments


@dataclass(frozen=True)
class ToolFormat:
    """Calls read: start, name, `middle`, arguments, then `between` and the next name, and at last `end`."""

    name: str
    # Each start is an opener, after which a call must follow, and the rest up to the name. Templates write the first.
    starts: tuple[tuple[str, str], ...]
    middle: str
    between: str | None  # None allows one call only
    end: str
    xml: bool = False  # whether arguments are <parameter=...> elements, or a JSON object
    bare: bool = False  # a start that any JSON may have opens a call only with a tool's name and `middle` after it
    short_ids: bool = False  # whether the template insists on ids of nine letters and digits

    def openers(self, names: Sequence[str]) -> list[str]:
        if self.bare:
            return [opener + name + self.middle for opener, _ in self.starts for name in names]
        return [opener for opener, _ in self.starts]


def json_list(name: str, opener: str, closer: str, *, gap: str = "", short_ids: bool = False) -> ToolFormat:
    """Describe a format whose calls are one JSON list, between `opener` and `closer`."""
    start = (opener, gap + '[{"name": "')
    return ToolFormat(name, (start,), '", "arguments": ', '}, {"name": "', "}]" + closer, short_ids=short_ids)
