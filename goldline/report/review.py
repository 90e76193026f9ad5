"""Prepare the findings for review: group them by cause, and link each to the earlier correction of its row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from goldline.gold.sql_text import normalize_sql
from goldline.kinds.sql.corrections import Correction
from goldline.report.lists import Listing
from goldline.schemas.manifest import fingerprint


@dataclass(frozen=True)
class Review:
    """What `review.js` needs to take decisions, and to write them as a corrections file."""

    name: str
    """The name under which the browser stores the decisions."""
    findings: Listing
    """The findings, each with the keys that `prepare_review` adds."""
    corrections: list[dict[str, str]]
    """The records of the corrections file that is in use. Every download includes them."""


def prepare_review(name: str, findings: Listing, corrections: Sequence[Correction]) -> Review:
    """Add three keys to each finding.

    `group` is equal for findings with one cause. `correction_id` names the row in a corrections file. `state`
    identifies the row with its gold and its correction, so that no stored decision applies after they have changed.
    """
    by_id = {correction.id: correction for correction in corrections}
    groups: dict[object, int] = {}
    entries = []
    for finding in findings.entries:
        qualified_id = f"{finding['source']}:{finding['row_id']}"
        earlier = by_id.get(qualified_id) or by_id.get(finding["row_id"])
        state = [qualified_id, finding.get("database"), finding.get("gold_sql"), earlier and earlier.decision]
        added = {
            "group": groups.setdefault(_identify_cause(finding), len(groups)),
            "correction_id": earlier.id if earlier else qualified_id,
            "state": fingerprint(state)[:16],
        }
        entries.append(finding | added)
    return Review(name, Listing(entries, findings.counts), [correction.to_record() for correction in corrections])


def _identify_cause(finding: dict[str, Any]) -> tuple[str | None, ...]:
    """Return the check and the database, with the column that is to blame or else the normalized gold."""
    column = finding.get("table_column")
    gold = None if column else normalize_sql(finding.get("gold_sql", ""))
    return finding["check"], finding.get("database"), column, gold
