"""Add advice to the findings whose cause may be the setup and not the gold: a misspelt name, or the default clock."""

from collections.abc import Collection, Mapping
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import strings
from goldline.engine import marks
from goldline.gold.clock import SANDBOX_TIME, freeze_clock
from goldline.gold.databases import hint_at_name
from goldline.gold.engines.database import Database
from goldline.kinds.protocol import Checked

_DEFAULT_DATE = SANDBOX_TIME.utc.partition(" ")[0]
_SET_THE_CLOCK = "Set `sql.now` or --now to the date for which the questions were written."
CLOCK_WARNING = f"the gold reads the clock, which is fixed at {_DEFAULT_DATE}, and fails a check. {_SET_THE_CLOCK}"
_CHECKS_THAT_THE_CLOCK_AFFECTS = ("volatile", "empty", "null-answer", "zero-count", "answer-mismatch")


def advise_on_clock(audited: Checked, databases: Mapping[str, Database]) -> Checked:
    """Suggest `now` in each finding that the default clock may have caused, and count those rows in a warning."""
    names, golds = (audited.rows[column].to_pylist() for column in ("database", "gold_sql"))
    details, affected = [], set()
    for finding in audited.findings.select(["row", "check", "detail"]).to_pylist():
        row, detail = finding["row"], finding["detail"]
        if finding["check"] in _CHECKS_THAT_THE_CLOCK_AFFECTS:
            database = databases[names[row]]
            if database.now is None and freeze_clock(golds[row], dialect=database.dialect) != golds[row]:
                detail += f" The clock is fixed at {_DEFAULT_DATE}. {_SET_THE_CLOCK}"
                affected.add(row)
        details.append(detail)
    findings = marks.with_columns(audited.findings, detail=strings(details))
    return Checked(audited.rows, findings, {CLOCK_WARNING: len(affected)} if affected else {})


def advise_on_names(rows: pa.Table, findings: pa.Table, known: Collection[str]) -> pa.Table:
    """Return the findings, where each `missing-database` names the known database that may have been meant."""
    is_missing = pc.equal(findings["check"], "missing-database")
    if not pc.any(is_missing).as_py():
        return findings
    get_hint = cache(lambda name: hint_at_name(name, known))
    names = pc.if_else(is_missing, rows["database"].take(findings["row"]), None).to_pylist()
    hints = strings([get_hint(name) if name else "" for name in names])
    return marks.with_columns(findings, detail=pc.binary_join_element_wise(findings["detail"], hints, ""))
