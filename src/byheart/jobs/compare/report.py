"""A run as one HTML page that needs no other file."""

from collections.abc import Callable, Iterator, Sequence
from importlib import resources

from jinja2 import Environment

from byheart.jobs.compare import plots
from byheart.jobs.compare.intervals import Interval
from byheart.jobs.compare.plots import Axis, Point, Series
from byheart.jobs.compare.results import Row, Run
from byheart.jobs.compare.tables import MEASURES, Table

BITS = Axis("bits a value, with scales and exact windows", zero=False)
KL = Axis("KL from exact attention", log=True)
_CONTEXT = Axis("context, tokens")
_SPEED_PLOTS = {
    "decode_speed": "Decoding",
    "first_token_ms": "First token, with the text already read",
    "read_speed": "Reading",
    "bytes": "Stored",
    "decode_attention": "Attention's share of decoding",
    "read_attention": "Attention's share of reading",
}
_RANGE_PLOTS = {
    "tasks": {"right": "Right answers", "right_change": "Points gained on exact pages"},
    "qa": {"right": "Right answers", "f1": "F1", "right_change": "Points gained on exact pages"},
    "fidelity": {"top1": "Same likeliest token", "perplexity": "Perplexity", "perplexity_ratio": "Perplexity ratio"},
    "decisions": {"kl": "KL at the first token", "shift": "Shift", "kl_copied": "KL over copied values"},
    "prompt": {"first_token_ms": "First token", "total_ms": "Latency", "decode_speed": "Decoding"},
}


def html(run: Run) -> str:
    source = resources.files(__package__).joinpath("report.html").read_text("utf-8")
    template = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True).from_string(source)
    answered = [(name(row, run.rows), row.answers) for row in run.rows if row.answers]
    return template.render(run=run, table=Table.of(run.rows), plots=list(_plots(run)), answered=answered)


def name(row: Row, rows: Sequence[Row], without: Sequence[str] = ()) -> str:
    """Label a row by the fields that tell it from the others."""
    fields = [field for field in ("model", "pages", "context", "task") if field not in without]
    values = [getattr(row, field) for field in fields if len({getattr(other, field) for other in rows}) > 1]
    return ", ".join(f"{value:,} tokens" if isinstance(value, int) else value for value in values if value) or row.model


def _plots(run: Run) -> Iterator[str]:
    rows = run.rows
    if diverging := [row for row in rows if "kl" in row.measures and row.measures["kl"].value > 0]:
        if counted := [row for row in diverging if "bits_with_recent" in row.measures]:
            series = _series(counted, "kl", lambda row: row.measures["bits_with_recent"].value, "pages")
            yield plots.curves("Quality against bits", BITS, KL, series)
        if len({row.context for row in diverging}) > 1:
            series = _series(diverging, "kl", lambda row: row.context, "context")
            yield plots.curves("Quality against context", _CONTEXT, KL, series)
    if series := _series([row for row in rows if row.depth], "right", lambda row: 100 * (row.depth or 0), "task"):
        yield plots.curves("Passkeys by depth", Axis("depth in the text, %"), _axis("right"), series)
    for measure, title in _SPEED_PLOTS.items() if run.suite == "speed" else ():
        if series := _series(rows, measure, lambda row: row.context, "context"):
            yield plots.curves(title, _CONTEXT, _axis(measure), series)
    whole = sorted((row for row in rows if not row.depth), key=lambda row: row.task)
    for measure, title in _RANGE_PLOTS.get(run.suite, {}).items():
        if estimates := [(name(row, whole), _scaled(row, measure)) for row in whole if measure in row.measures]:
            yield plots.ranges(title, _axis(measure, zero=run.suite != "fidelity"), estimates)


def _series(rows: Sequence[Row], measure: str, x: Callable[[Row], float | None], along: str) -> list[Series]:
    """Make a series of each set of rows that differ only in the field `along`."""
    points: dict[str, list[Point]] = {}
    for row in rows:
        if measure in row.measures:
            point = Point(x(row) or 0, _scaled(row, measure), row.pages if along == "pages" else "")
            points.setdefault(name(row, rows, [along]), []).append(point)
    return [Series(label, own, joined=along != "pages") for label, own in points.items()]


def _scaled(row: Row, measure: str) -> Interval:
    own, scale = row.measures[measure], MEASURES[measure].scale
    return Interval(own.value * scale, own.low and own.low * scale, own.high and own.high * scale, own.n)


def _axis(measure: str, *, zero: bool = True) -> Axis:
    return Axis(", ".join(filter(None, [MEASURES[measure].heading, MEASURES[measure].unit])), zero=zero)
