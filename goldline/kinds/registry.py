"""The kinds that a recipe can name."""

from goldline.kinds.protocol import Kind
from goldline.kinds.sql.kind import Sql

KINDS: dict[str, type[Kind]] = {"sql": Sql}
