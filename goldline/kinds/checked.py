"""The result of checking rows. `goldline audit` uses it too, and need not load `Kind` and the recipe's models."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pyarrow as pa

from goldline.schemas.tables import ROW_FINDINGS


@dataclass(frozen=True)
class Checked:
    """The result of `inspect` or `judge`: the rows, with the bad ones marked as dropped, and any audit findings."""

    rows: pa.Table
    findings: pa.Table = field(default_factory=ROW_FINDINGS.empty_table)
    """A table with the columns of `goldline.schemas.tables.ROW_FINDINGS`."""
    warnings: Mapping[str, int] = field(default_factory=dict)
    """From `inspect`: what the build should warn about, and for how many rows. A warning follows the file's name."""
    is_sample: bool = False
    """For `judge`: whether these are only some of the dataset's rows, as in `goldline build --sample`."""
    is_provisional: bool = False
    """From `inspect`: whether another try may give another result, as after a server's timeout. It is not cached."""
