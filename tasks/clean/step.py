"""What a cleaning step is, and the work unit that applies one to a shard."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import ClassVar

from goldline.config.load import LoadedRecipe
from goldline.engine.executor import Executor
from goldline.engine.shards import PART_FILE, Shard, ShardUnit, write_changed_columns
from goldline.engine.user_columns import ColumnTypes
from goldline.engine.work import write_summary
from goldline.kinds.registry import kind_code_digest
from goldline.schemas.cleaning_summary import StepSummary
from goldline.schemas.manifest import Json
from goldline.tasks.clean.editor import ShardEditor
from goldline.tasks.validate.summaries import summarize_shard


@dataclass(frozen=True)
class Step(ABC):
    """A cleaning step. A subclass is a frozen dataclass of the step's settings, so it can be sent to a worker."""

    number: int
    """Its position in the recipe's `clean` list."""
    reads_user_columns: ClassVar[bool] = False

    @property
    @abstractmethod
    def name(self) -> str:
        """What the funnel and the report call it."""

    @abstractmethod
    def settings(self) -> Json:
        """Return everything that its result depends on, for the manifest and the cache. Leave out file paths."""

    def prepare(self, shards: Sequence[Shard], executor: Executor) -> Step:
        """Return the step with whatever it needs to know about all the rows before it can work on one shard."""
        return self

    @abstractmethod
    def apply(self, editor: ShardEditor) -> None:
        """Drop or change the rows of one shard."""

    def list_warnings(self, summary: StepSummary) -> list[str]:
        """Return what the user should be told about the step's result on all the rows."""
        return []


@dataclass(frozen=True)
class CleanShard(ShardUnit):
    """Apply one step to one shard."""

    step: Step
    column_types: ColumnTypes
    copies: Mapping[str, str]
    """The user's column that repeats a field in this shard's source, by the field."""
    recipe: LoadedRecipe
    name = "clean"

    @property
    def title(self) -> str:
        return f"clean, {self.step.name}"

    def cache_key(self) -> object:
        kind = self.recipe.kind
        return [
            self.shard.digest,
            [self.step.name, self.step.settings()],
            self.column_types if self.step.reads_user_columns else None,
            self.copies,
            [kind_code_digest(type(kind)), repr(kind.fields)],
        ]

    def run(self, folder: Path) -> None:
        original, kind = self.shard.read(), self.recipe.kind
        editor = ShardEditor(original, self.column_types, self.copies, kind, self.step.name)
        with self.recipe.locations.error_context("clean", self.step.number):
            self.step.apply(editor)
        rows = editor.finish()
        write_changed_columns(original, rows, folder / PART_FILE)
        summary = {
            "step": asdict(editor.summary),
            "shard": asdict(summarize_shard(rows, self.shard.work_share, kind)),
            "column_types": editor.column_types if self.step.reads_user_columns else None,
        }
        write_summary(folder, summary)
