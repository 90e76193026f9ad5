"""Give advice on findings whose cause may be the setup and not the gold: a misspelt name, or the default clock."""

from collections.abc import Collection, Mapping
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import strings
from goldline.engine import marks
from goldline.gold.clock import SANDBOX_TIME, freeze_clock
from goldline.gold.databases import hint_at_name
from goldline.gold.engines.database import Database

_CLOCK_WARNING = (
    f"the gold reads the clock, which stands at {SANDBOX_TIME.utc}, and fails a check. "
    "Set `sql.now` or --now to the date for which the questions were written."
)
_CHECKS_THAT_THE_CLOCK_AFFECTS = ("volatile", "empty", "null-answer", "zero-count", "answer-mismatch")


def warn_about_clock(rows: pa.Table, findings: pa.Table, databases: Mapping[str, Database]) -> dict[str, int]:
    """Return a warning with the number of questions whose findings the default clock may have caused, if any."""
    affected = findings.filter(pc.is_in(findings["check"], pa.array(_CHECKS_THAT_THE_CLOCK_AFFECTS)))
    count = 0
    for row in rows.select(["database", "gold_sql"]).take(pc.unique(affected["row"])).to_pylist():
        database, sql = databases[row["database"]], row["gold_sql"]
        count += database.now is None and freeze_clock(sql, dialect=database.dialect) != sql
    return {_CLOCK_WARNING: count} if count else {}


def advise_on_names(rows: pa.Table, findings: pa.Table, known: Collection[str]) -> pa.Table:
    """Return the findings, where each `missing-database` names the known database that may have been meant."""
    is_missing = pc.equal(findings["check"], "missing-database")
    if not pc.any(is_missing).as_py():
        return findings
    get_hint = cache(lambda name: hint_at_name(name, known))
    names = pc.if_else(is_missing, rows["database"].take(findings["row"]), None).to_pylist()
    hints = strings([get_hint(name) if name else "" for name in names])
    return marks.with_columns(findings, detail=pc.binary_join_element_wise(findings["detail"], hints, ""))
