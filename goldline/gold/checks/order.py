"""Answers that depend on something besides the data: the order of the stored rows, chance, or the clock."""

from collections.abc import Iterator
from itertools import islice

from sqlglot import exp

from goldline.gold.answers import same_rows
from goldline.gold.catalog import Table
from goldline.gold.checks import bare, cuts
from goldline.gold.clock import STOPPED, Moment, at_moment
from goldline.gold.findings import Verdict
from goldline.gold.ordering import break_ties
from goldline.gold.probing import Gold, Proof, Variant, check, side_by_side
from goldline.gold.scopes import ORDERED_AGGREGATES, terms_of
from goldline.gold.spelling import name_sql, script, spliced, with_tables

_LATER = (
    Moment("2026-01-02 13:47:21", 9),
    Moment("2027-07-19 23:30:59", -8),
    Moment("2041-11-30 06:05:04"),
    Moment("2126-03-14 15:09:26"),
)
_SEEDS = range(1, 9)
_DRAWS = (1, -2, 6_917_529_027_641_081_857)
_ROW_IDS = {"rowid", "oid", "_rowid_"}
_MULTIPLIERS = (40503, 27146, 48271, 16807, 55109, 9973)
"""Each gives a shuffle that plain SQL can repeat: a row's number times this, modulo a prime."""
_MOST_SORT_COLUMNS = 6
_DETAIL = "The answer changes when the same rows are stored in another order."


@check("volatile", Verdict.UNDETERMINED)
def volatile(gold: Gold) -> Iterator[Proof]:
    if at_moment(gold.sql) != gold.sql:
        moments = (Variant(f"At {moment.utc} UTC", at_moment(gold.sql, moment)) for moment in (STOPPED, *_LATER))
        yield from gold.disagreement("The answer depends on the day or time at which it is run.", moments)
    for seed in _SEEDS if gold.uses_chance else ():
        if (again := gold.run(gold.written, seed=seed)) and not same_rows(gold.answer, again):
            detail = "The answer depends on random()."
            yield from gold.disagreement(detail, _fixed_draws(gold), in_order=False)
            proof = script(("One run", gold.written), ("Another run, which may need a few tries", gold.written))
            yield Proof(detail, proof, side_by_side("One run", gold.answer, "Another run", again))


def _fixed_draws(gold: Gold) -> Iterator[Variant]:
    """With a number in place of random(), a proof shows the same two answers every time."""
    calls = [(name, close) for name, _, close in zip(*(gold.tokens[n:] for n in range(3)), strict=False)]
    spans = [(name.start, close.stop) for name, close in calls if name.key == "random" and close.text == ")"]
    for draw in _DRAWS if spans else ():
        # In ORDER BY, a bare number would name a column.
        sql = spliced(gold.sql, ((start, stop, f"(0 + {draw})") for start, stop in spans))
        keys = gold.tie_keys(len(gold.answer.columns), descending=draw < 0)
        yield Variant(f"If random() gives {draw}", break_ties(sql, keys))


@check("order-dependent", Verdict.UNDETERMINED)
def order_dependent(gold: Gold) -> Iterator[Proof]:
    """Whatever the checks of a known cause have missed."""
    if any(finding.verdict == Verdict.UNDETERMINED for finding in gold.findings):
        return
    for select in gold.selects:
        yield from bare.disagreements(gold, select, bare.unselected(gold, select))
    if _is_open(gold):
        yield from _backwards(gold)
        yield from gold.disagreement(_DETAIL, _shuffles(gold))
    elif _decides_by_float_sum(gold):
        detail = "A sum of floats has other last digits in another order of rows, and those decide the answer."
        yield from gold.disagreement(detail, islice(_shuffles(gold), 2 + len(_MULTIPLIERS)), in_order=False)


def _decides_by_float_sum(gold: Gold) -> bool:
    if not gold.words & {"limit", "having"}:
        return False
    for call in gold.all(exp.Sum, exp.Avg):
        origin = gold.scopes.origin(call.this)
        if not origin or "INT" not in origin[1].type.upper():
            return True
    return "total" in gold.words


def _backwards(gold: Gold) -> Iterator[Proof]:
    if any(token.depth and token.key == "order" for token in gold.tokens):
        return  # SQLite would read a sorted subquery from its end too, which no order of stored rows does.
    if (other := gold.run(gold.written, backwards=True)) and not same_rows(gold.answer, other):
        proof = script(
            ("As stored", gold.written),
            ("Read tables from their ends", "PRAGMA reverse_unordered_selects = ON"),
            ("Backwards", gold.written),
            ("Back to normal", "PRAGMA reverse_unordered_selects = OFF"),
        )
        yield Proof(_DETAIL, proof, side_by_side("As stored", gold.answer, "Backwards", other))


def _is_open(gold: Gold) -> bool:
    """Whether order could still matter. Shuffling sorts whole tables, so only these queries get it."""
    if gold.tree is None or gold.misread or gold.failed or gold.words & {"over", *_ROW_IDS, *ORDERED_AGGREGATES}:
        return True
    if any(table.args.get("joins") for table in gold.all(exp.Table)):  # A join in parentheses.
        return True
    if gold.collated and gold.words & {"distinct", "group", "min", "max", "union", "intersect", "except"}:
        return True
    if any(select.args.get("distinct") and _sorts_by_unselected(gold, select) for select in gold.selects):
        return True
    settled = all(cuts.is_settled(gold, cut) for cut in cuts.cuts_of(gold))
    return not (settled and all(bare.is_settled(gold, select) for select in gold.selects))


def _sorts_by_unselected(gold: Gold, select: exp.Select) -> bool:
    scopes = gold.scopes
    shown = [scopes.bind(value) or value for _, value in scopes.outputs(select)]
    keys = (scopes.meant(select, term.this) for term in terms_of(select, "order"))
    return any((scopes.bind(key) or key) not in shown for key in keys)


def _shuffles(gold: Gold) -> Iterator[Variant]:
    """The gold over common tables that hide the stored ones, and hold their rows in other orders."""
    hidden = {node.alias.lower() for node in gold.all(exp.CTE)}
    read = map(gold.catalog.table, sorted(gold.sandbox.tables_read(gold.sql)))
    tables = [table for table in read if table and not table.is_view and table.name.lower() not in hidden]

    def stored(title: str, order: str, only: Table | None = None) -> Variant:
        copies = [_copy(gold, table, order if only in (None, table) else None) for table in tables]
        return Variant(title, with_tables(gold.sql, copies))

    if not tables:
        return
    yield stored("With the rows in one order", "row_number() OVER ()")
    yield stored("With the rows in reverse", "row_number() OVER () DESC")
    for multiplier in _MULTIPLIERS:
        yield stored("With the rows shuffled", f"row_number() OVER () * {multiplier} % 65537")
    named = {token.content.lower() for token in gold.tokens}
    columns = [(table, column.name) for table in tables for column in table.columns if column.name.lower() in named]
    for table, column in columns[:_MOST_SORT_COLUMNS]:
        for way in ("", " DESC"):
            order = f"{name_sql(column)} COLLATE BINARY{way}"
            yield stored(f"With {table.name} stored by {column}{way}", order, table)


def _copy(gold: Gold, table: Table, order: str | None) -> str:
    name = name_sql(table.name)
    ids = sorted(word for word in gold.words & _ROW_IDS if not table.column(word))
    key = table.column(table.primary_key[0]) if len(table.primary_key) == 1 else None
    # A row's id is its INTEGER PRIMARY KEY if it has one, and else only its place in the table.
    row_id = name_sql(key.name) if key and key.type.upper() == "INTEGER" else "row_number() OVER ()"
    # Without a LIMIT, SQLite may ignore a subquery's order.
    rows = f"SELECT * FROM main.{name}" + (f" ORDER BY {order} LIMIT -1" if order else "")
    if ids:
        rows = f"SELECT *, {', '.join(f'{row_id} AS {word}' for word in ids)} FROM ({rows})"
    return f"{name} AS ({rows})"
