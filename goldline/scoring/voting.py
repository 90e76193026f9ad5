"""Choose one of several sampled queries by the results that they return, which is known as self-consistency."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from goldline.gold.answers import Answer, have_same_rows
from goldline.gold.sandbox import Sandbox


@dataclass(frozen=True)
class Vote:
    """The outcome of a vote."""

    winner: int
    """The index of the chosen query."""
    votes: int
    """How many of the queries return its result. It is 0 if none of them runs."""


@dataclass
class _ResultGroup:
    """The queries that return the same rows, in any order of rows and columns."""

    unordered: Answer
    members: list[tuple[int, Answer]] = field(default_factory=list)
    """The index and the result of each query."""


def vote_by_result(queries: Sequence[str], sandbox: Sandbox) -> Vote:
    """Run the queries, and choose one of those that return the commonest result. The gold plays no part.

    A query that fails has no vote. Between equally common results, one with rows wins, and then the earlier one.
    """
    answers = {sql: sandbox.try_run(sql) for sql in dict.fromkeys(queries)}
    groups: list[_ResultGroup] = []
    for index, sql in enumerate(queries):
        if answer := answers[sql]:
            group = next((group for group in groups if have_same_rows(group.unordered, answer)), None)
            if group is None:
                groups.append(group := _ResultGroup(replace(answer, ties=None)))
            group.members.append((index, answer))
    if not groups:
        return Vote(winner=0, votes=0)
    members = max(groups, key=lambda group: (len(group.members), bool(group.unordered.rows))).members
    # The question may ask for an order, so the commonest order of the rows wins too.
    orders = Counter(answer.rows for _, answer in members)
    return Vote(max(members, key=lambda member: orders[member[1].rows])[0], len(members))
