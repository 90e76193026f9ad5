"""What each cleaning step did to a dataset: counts, examples, and how each rule's measure is distributed.

A version stores this as its file with the role `cleaning`.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from goldline.schemas.manifest import from_known_fields

EXAMPLES_PER_RULE = 3


@dataclass(frozen=True, order=True)
class Example:
    """A row that a rule dropped or changed."""

    rank: str
    """A hash of the row. Those with the lowest hashes are kept, so the choice doesn't depend on the rows' order."""
    source: str
    row_id: str
    detail: str
    before: str
    """An excerpt of the row as the step got it. It is empty if it must not be kept."""
    after: str
    """The same part of the row after a change."""


@dataclass(frozen=True)
class Distribution:
    """A histogram of a rule's measure. The threshold is in the middle, and the outer bins include all values beyond."""

    threshold: float
    is_minimum: bool
    """Whether the rule drops the rows below the threshold, as opposed to those above it."""
    bin_width: float
    counts: list[int]


@dataclass(frozen=True)
class RuleSummary:
    """What one rule of a step did."""

    description: str
    dropped: int = 0
    """How many rows it was the first to drop."""
    changed: int = 0
    examples: list[Example] = field(default_factory=list)
    distribution: Distribution | None = None

    def plus(self, other: RuleSummary) -> RuleSummary:
        """Return the summary of two sets of rows together."""
        distribution = self.distribution or other.distribution
        if self.distribution and other.distribution:
            counts = [
                left + right for left, right in zip(self.distribution.counts, other.distribution.counts, strict=True)
            ]
            distribution = replace(self.distribution, counts=counts)
        examples = sorted([*self.examples, *other.examples])[:EXAMPLES_PER_RULE]
        dropped, changed = self.dropped + other.dropped, self.changed + other.changed
        return RuleSummary(self.description, dropped, changed, examples, distribution)


@dataclass
class StepSummary:
    """What one step did."""

    name: str
    """Such as `language`, `quality: gopher` or `map: tidy`."""
    rows: int = 0
    """How many rows reached the step."""
    dropped: int = 0
    changed: int = 0
    """How many of the rows that it kept it changed."""
    spared: int = 0
    """How many rows it kept as they were only because its rules are not made for their language."""
    rules: dict[str, RuleSummary] = field(default_factory=dict)

    def add_rule(self, key: str, rule: RuleSummary) -> None:
        """Add what a rule did to some more rows."""
        self.rules[key] = self.rules[key].plus(rule) if key in self.rules else rule

    def add(self, other: StepSummary) -> None:
        """Add what the step did to some more rows."""
        self.rows += other.rows
        self.dropped += other.dropped
        self.changed += other.changed
        self.spared += other.spared
        for key, rule in other.rules.items():
            self.add_rule(key, rule)

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        rules = {}
        for key, rule in content["rules"].items():
            nested = {
                "examples": [from_known_fields(Example, example) for example in rule["examples"]],
                "distribution": rule["distribution"] and from_known_fields(Distribution, rule["distribution"]),
            }
            rules[key] = from_known_fields(RuleSummary, rule | nested)
        return from_known_fields(cls, content | {"rules": rules})


def format_cleaning(steps: Sequence[StepSummary]) -> str:
    """Return the content of a version's `cleaning` file."""
    return json.dumps([asdict(step) for step in steps], indent=1) + "\n"


def parse_cleaning(content: bytes) -> list[StepSummary]:
    return [StepSummary.from_json(step) for step in json.loads(content)]
