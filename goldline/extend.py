"""The public names for writing a kind of data in another package. docs/extending.md has a complete example."""

from goldline.arrays import strings
from goldline.engine.marks import drop
from goldline.kinds.fields import Field
from goldline.kinds.protocol import Checked, Keys, Kind
from goldline.kinds.sequences import EncodedRow, encoded
from goldline.kinds.settings import MatchSettings
from goldline.matching.exact import digests
from goldline.schemas.folding import fold, fold_loosely
from goldline.schemas.recipe import Section

__all__ = [
    "Checked",
    "EncodedRow",
    "Field",
    "Keys",
    "Kind",
    "MatchSettings",
    "Section",
    "digests",
    "drop",
    "encoded",
    "fold",
    "fold_loosely",
    "strings",
]
