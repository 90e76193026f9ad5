"""The `@check` decorator, which connects a check's name to its function."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

from goldline.gold.checks.gold_query import GoldQuery, Proof
from goldline.schemas.findings import CHECKS, Verdict

CheckFunction: TypeAlias = Callable[[GoldQuery], Iterator[Proof]]

CHECK_FUNCTIONS: dict[str, CheckFunction] = {}
"""The function of each registered check, by the check's name."""


def check(name: str, verdict: Verdict) -> Callable[[CheckFunction], CheckFunction]:
    """Register a function as the check `name`, which must be listed under `verdict` in `findings.py`.

    The first proof that the function yields becomes the finding, and the function is not resumed after it.
    """
    if CHECKS[name] != verdict:
        raise ValueError(f'The check "{name}" is {CHECKS[name]} in findings.py, but {verdict} here. Make them agree.')

    def register(function: CheckFunction) -> CheckFunction:
        CHECK_FUNCTIONS[name] = function
        return function

    return register
