"""Faults that show in the answer itself."""

from collections.abc import Iterator

from goldline.gold.findings import Verdict
from goldline.gold.probing import Gold, Proof, check
from goldline.gold.spelling import script


@check("empty", Verdict.UNUSABLE)
def empty(gold: Gold) -> Iterator[Proof]:
    if not gold.answer.rows:
        yield _shown(gold, "The query returns no rows.")


@check("null-answer", Verdict.UNUSABLE)
def null_answer(gold: Gold) -> Iterator[Proof]:
    if gold.answer.rows and all(cell is None for row in gold.answer.rows for cell in row):
        yield _shown(gold, "The query returns nothing but NULL.")


@check("zero-count", Verdict.SUSPECT)
def zero_count(gold: Gold) -> Iterator[Proof]:
    if gold.answer.rows == ((0,),):
        yield _shown(gold, "The answer is a single 0, which many wrong queries give too.")


def _shown(gold: Gold, detail: str) -> Proof:
    return Proof(detail, script(("The gold", gold.written)), (gold.answer.shown("The answer"),))
