"""Checks for answers that many wrong queries also give: no rows, only NULLs, or a single 0."""

from collections.abc import Iterator

from goldline.gold.checks.gold_query import GoldQuery, Proof
from goldline.gold.checks.registry import check
from goldline.gold.clock import SANDBOX_TIME
from goldline.schemas.findings import Verdict


@check("empty", Verdict.UNUSABLE)
def check_empty(gold: GoldQuery) -> Iterator[Proof]:
    if not gold.answer.rows:
        yield _prove_by_answer(gold, "The query returns no rows.")


@check("null-answer", Verdict.UNUSABLE)
def check_null_answer(gold: GoldQuery) -> Iterator[Proof]:
    if gold.answer.rows and all(cell is None for row in gold.answer.rows for cell in row):
        yield _prove_by_answer(gold, "The query returns nothing but NULL.")


@check("zero-count", Verdict.SUSPECT)
def check_zero_count(gold: GoldQuery) -> Iterator[Proof]:
    if gold.answer.rows == ((0,),):
        yield _prove_by_answer(gold, "The answer is a single 0, which many wrong queries give too.")


def _prove_by_answer(gold: GoldQuery, detail: str) -> Proof:
    if gold.reads_clock and gold.sandbox.now is None:
        detail += f" It reads the clock, which stands at {SANDBOX_TIME.utc} unless `now` is set."
    return Proof(detail, gold.write_script(("The gold", gold.original_sql)), (gold.answer.preview("The answer"),))
