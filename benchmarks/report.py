"""The main job's medians, as a table and as a plot."""

from typing import Any

from benchmarks.common import print_table
from benchmarks.peer import Cost
from byheart.jobs.compare import plots
from byheart.jobs.compare.intervals import Interval

Case = dict[str, Any]
PEERS = {"stock": "llama.cpp", "ik": "ik_llama.cpp"}
RATES = ("read", "decode", "empty")
ROWS = {
    "read": "reading, tokens/s",
    "decode": "decoding at depth, tokens/s",
    "empty": "decoding on an empty context, tokens/s",
    "first": "first token after a restart, s",
    "cold": "first token with a cold disk cache, s",
    "passage": "first token from stored passages, s",
    "new passage": "first token from passages not yet read, s",
}
PLOTTED = {"read": "prefill", "decode": "decoding", "first": "first token", "passage": "passages"}


def figure(case: Case, who: str, row: str) -> float | None:
    value = case.get(f"{who} {row if who == 'our' else row.removeprefix('new ')}")
    return case["tokens"] / value if value and row == "read" else value


def gain(case: Case, peer: str, row: str) -> float | None:
    ours, theirs = figure(case, "our", row), figure(case, peer, row)
    if not (ours and theirs):
        return None
    return ours / theirs if row in RATES else theirs / ours


def print_case(case: Case) -> None:
    print(f"\n{case['model']}, {case['tokens']:,} tokens, a question of {case['question']}")
    print(f"pages: {case['pages']}; stock: {case['settings']}\n")
    rows = []
    for row, label in ROWS.items():
        if ours := figure(case, "our", row):
            peers = [(figure(case, peer, row), gain(case, peer, row)) for peer in PEERS]
            rows.append(
                [label, f"{ours:.3g}", *(f"{value:.3g}: {times:.2f}×" if value else "" for value, times in peers)]
            )
    beyond = case["our peak"] - case["weight bytes"] - case["our bytes"]
    rows.append(["on disk, MB", f"{case['our bytes'] / 1e6:.0f}", f"{case['stock bytes'] / 1e6:.0f} in float16", ""])
    rows.append(["peak memory, MB", f"{case['our peak'] / 1e6:.0f}", f"{case['stock peak'] / 1e6:.0f}", ""])
    rows.append(["peak memory beyond weights and pages, MB", f"{beyond / 1e6:.0f}", "", ""])
    print_table(["", "byheart", *PEERS.values()], rows)


def plot(cases: list[Case]) -> str:
    bars = [
        (f"{case['model']}, {label}, {name}", Interval(times, 1, times))
        for case in cases
        for row, label in PLOTTED.items()
        for peer, name in PEERS.items()
        if (times := gain(case, peer, row))
    ]
    depths = " and ".join(dict.fromkeys(f"{round(case['tokens'], -3):,}" for case in cases))
    title = f"byheart against its peers, at about {depths} tokens"
    return plots.ranges(title, plots.Axis("times as fast; the peer is 1"), bars, longest_label=50)


def plot_costs(costs: dict[str, list[Cost]], model: str, work: str) -> str:
    """`work` is prefill or decoding. Of a long sweep, about nine depths are shown."""
    series = []
    for name, sweep in sorted(costs.items()):
        shown = sorted(sweep)[:: -max(len(sweep) // 9, 1)]
        points = [plots.Point(cost.depth, Interval(1000 * getattr(cost, work))) for cost in shown]
        series.append(plots.Series(name, points))
    title = f"The cost of {work}, for {model}"
    return plots.curves(title, plots.Axis("tokens before it"), plots.Axis("milliseconds a token"), series)
