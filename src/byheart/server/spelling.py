"""Near misses: names that are a slip of the finger away from one that exists."""

from collections.abc import Iterable


def nearest(name: str, known: Iterable[str], slips: int) -> str | None:
    """The first of the `known` names that `name` is closest to, if that is within `slips`."""
    near = {each: distance(name, each) for each in known if abs(len(each) - len(name)) <= slips}
    return min((each for each in near if near[each] <= slips), key=near.__getitem__, default=None)


def distance(first: str, second: str) -> int:
    """How many characters must be added, dropped, changed or swapped with a neighbour (Damerau and Levenshtein)."""
    rows = [list(range(len(second) + 1))]
    for i in range(len(first)):
        above, row = rows[i], [i + 1]
        for j in range(len(second)):
            costs = [above[j + 1] + 1, row[j] + 1, above[j] + (first[i] != second[j])]
            if i and j and first[i] == second[j - 1] and first[i - 1] == second[j]:
                costs.append(rows[i - 1][j - 1] + 1)
            row.append(min(costs))
        rows.append(row)
    return rows[-1][-1]
