"""The check for answers that depend on the clock or on random()."""

from collections.abc import Iterator

from goldline.gold.answers import have_same_rows, preview_difference
from goldline.gold.checks.gold_query import GoldQuery, Proof, TitledQuery
from goldline.gold.checks.registry import check
from goldline.gold.clock import SANDBOX_TIME, ClockTime
from goldline.gold.sql_text import TextEdit, apply_edits
from goldline.schemas.findings import Verdict

_TIMES_TO_TRY = (
    SANDBOX_TIME,
    ClockTime("2026-01-02 13:47:21", utc_offset_hours=9),
    ClockTime("2027-07-19 23:30:59", utc_offset_hours=-8),
    ClockTime("2041-11-30 06:05:04"),
    ClockTime("2126-03-14 15:09:26"),
)
_SEEDS_TO_TRY = range(1, 9)


@check("volatile", Verdict.UNDETERMINED)
def check_volatile(gold: GoldQuery) -> Iterator[Proof]:
    """Run the query at several times if it reads the clock, and with several seeds if it calls random().

    If the user has set the clock, the questions are asked at that time, and no other matters.
    """
    if gold.sandbox.now is None and gold.reads_clock:
        detail = "The answer depends on the day or time at which it is run. Set `now` to fix that time."
        yield from gold.prove_disagreement(detail, _vary_clock(gold))
    if gold.uses_random:
        yield from _check_random(gold)


def _vary_clock(gold: GoldQuery) -> Iterator[TitledQuery]:
    for time in _TIMES_TO_TRY:
        yield TitledQuery(f"At {time.utc} UTC", gold.sandbox.freeze_clock(gold.expanded_sql, time))


def _check_random(gold: GoldQuery) -> Iterator[Proof]:
    detail = "The answer depends on random()."
    sql = gold.original_sql
    for seed in _SEEDS_TO_TRY:
        answer = gold.probe(sql, seed=seed)
        if answer and not have_same_rows(gold.answer, answer):
            # Only the first proof is used. One with fixed values is better, because it is reproducible.
            yield from gold.prove_disagreement(detail, _vary_random_value(gold), compare_order=False)
            script = gold.write_script(("One run", sql), ("Another run, which may need a few tries", sql))
            yield Proof(detail, script, preview_difference("One run", gold.answer, "Another run", answer))


def _vary_random_value(gold: GoldQuery) -> Iterator[TitledQuery]:
    """Yield variants of the query in which a constant replaces each call of random()."""
    call_spans = [
        (name.start, closing.stop)
        for name, closing in zip(gold.tokens, gold.tokens[2:], strict=False)
        if name.lower == "random" and closing.text == ")"
    ]
    if not call_spans:
        return
    for index, value in enumerate(gold.phrases.random_values):
        # In ORDER BY, a plain number would refer to an output column.
        edits = [TextEdit(start, stop, f"(0 + {value})") for start, stop in call_spans]
        sql = gold.break_ties(apply_edits(gold.expanded_sql, edits), descending=index == 1)
        yield TitledQuery(f"If random() gives {value}", sql)
