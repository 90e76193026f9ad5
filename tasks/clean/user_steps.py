"""The `map` and `drop_if` steps, which apply a user's Python function to the rows of any kind."""

import json
import math
from collections import defaultdict
from collections.abc import Awaitable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa

from goldline.arrays import Indices, contiguous, from_utf8
from goldline.config.user_package import UserFunction
from goldline.errors import InputError, format_count
from goldline.kinds.fields import normalize_name
from goldline.schemas.cleaning import FunctionSettings
from goldline.schemas.cleaning_summary import StepSummary
from goldline.schemas.manifest import Json
from goldline.tasks.clean.editor import RuleLabel, ShardEditor
from goldline.tasks.clean.step import Step
from goldline.tasks.clean.updates import ColumnUpdate, apply_updates
from goldline.tasks.clean.user_calls import Row, UserCalls

_FAILED = RuleLabel("failed", "The function raised an exception, or made the row invalid")


@dataclass(frozen=True)
class _UserStep(Step):
    function: UserFunction
    options: FunctionSettings
    source_columns: Mapping[str, str]
    """The field for each column that a source's `columns` key names."""
    reads_user_columns = True

    def settings(self) -> Json:
        options = self.options.model_dump(include={"batched", "examples"})
        return {"code": self.function.digest, "columns": dict(self.source_columns), **options}

    def list_warnings(self, summary: StepSummary) -> list[str]:
        failed = summary.rules[_FAILED.key]
        if not failed.dropped:
            return []
        count = format_count(failed.dropped, "row")
        return [f"{self.name} failed on {count}, dropped as `invalid`. For example: {failed.examples[0].detail}"]

    def _start(self, editor: ShardEditor) -> UserCalls:
        editor.shows_originals = self.options.examples
        return UserCalls(self.function, editor, self.source_columns)

    def _label_rule(self, description: str) -> RuleLabel:
        """Name the step's rule after its function. It must not be counted together with `_FAILED`."""
        name = self.function.name
        return RuleLabel(f"{name}()" if name == _FAILED.key else name, description)

    def _to_column(self, values: object, row_count: int) -> pa.Array:
        """Convert what a batched function returned for one column to Arrow, and check its length."""
        try:
            column = contiguous(values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{self.function.name} must return a column with one value for each row, but Arrow can't read its "
                f"{type(values).__name__} as one ({error})."
            ) from None
        if len(column) != row_count:
            raise InputError(
                f"{self.function.name} returned {format_count(len(column), 'value')} for "
                f"{format_count(row_count, 'row')}. Return one for each row, in order, and drop rows with `drop_if`."
            )
        return column


@dataclass(frozen=True)
class DropIfStep(_UserStep):
    """Drops each row for which the function returns true or a sentence. The function's name is the reason."""

    @property
    def name(self) -> str:
        return f"drop_if: {self.function.name}"

    def apply(self, editor: ShardEditor) -> None:
        calls = self._start(editor)
        if self.options.batched:
            results = self._list_batch_results(calls)
        else:
            results = calls.call_on_rows(lambda original, row, result: result)
        details = {index: self._explain(result) for index, result in results if self._says_drop(result)}
        editor.drop(self._label_rule("The function says to drop the row"), self.function.name, details)
        editor.drop(_FAILED, "invalid", calls.failures)

    def _list_batch_results(self, calls: UserCalls) -> Iterator[tuple[int, object]]:
        for indices, result in calls.call_on_batches():
            yield from zip(indices.tolist(), self._to_column(result, len(indices)).to_pylist(), strict=True)

    def _says_drop(self, result: object) -> bool:
        # Each of these would count as true: a dict that was meant for `map`, a score whose threshold was forgotten,
        # a pair such as (False, "reason"), and the result of a generator or an `async` function.
        if isinstance(result, Mapping | float | np.floating | tuple | Iterator | Awaitable):
            raise InputError(
                f"{self.function.name} returned a {type(result).__name__}. For `drop_if` it must return false to keep "
                "a row, and true or a sentence to drop it."
            )
        return bool(result)

    def _explain(self, result: object) -> str:
        if isinstance(result, str):
            return result.encode(errors="backslashreplace").decode()
        return f"{self.function.name} in {self.function.file_name} says to drop it."


@dataclass(frozen=True)
class MapStep(_UserStep):
    """Changes the fields and columns that the function returns. A changed row is validated again."""

    @property
    def name(self) -> str:
        return f"map: {self.function.name}"

    def apply(self, editor: ShardEditor) -> None:
        calls = self._start(editor)
        updates = list(self._update_batches(calls) if self.options.batched else self._update_rows(calls))
        outcome = apply_updates(editor, calls, updates, self.function.name)
        details = {index: f"it changed {', '.join(names)}." for index, names in outcome.changed_columns.items()}
        editor.note(self.function.name, details)
        editor.count_changes(self._label_rule("The function changed the row"), details)
        editor.drop(_FAILED, "invalid", dict(sorted((calls.failures | outcome.problems).items())))

    def _update_rows(self, calls: UserCalls) -> Iterator[ColumnUpdate]:
        cells_by_column = defaultdict[str, dict[int, bytes | None]](dict)
        for index, cells in calls.call_on_rows(_encode_changes):
            for name, cell in cells.items():
                cells_by_column[name][index] = cell
        for name, cells in cells_by_column.items():
            values = pa.ExtensionArray.from_storage(pa.json_(), from_utf8(list(cells.values())))
            yield ColumnUpdate(name, np.array(list(cells), np.int64), values)

    def _update_batches(self, calls: UserCalls) -> Iterator[ColumnUpdate]:
        for indices, result in calls.call_on_batches():
            yield from self._read_batch_result(result, indices, calls)

    def _read_batch_result(self, result: object, indices: Indices, calls: UserCalls) -> Iterator[ColumnUpdate]:
        if isinstance(result, pa.Table | pa.RecordBatch):
            result = dict(zip(result.column_names, result.columns, strict=True))
        if not isinstance(result, Mapping):
            raise InputError(
                f"{self.function.name} returned a {type(result).__name__}. A batched `map` must return an Arrow table, "
                "or a dict of the columns to change."
            )
        for key, values in result.items():
            name = calls.aliases.get(normalize_name(str(key)), str(key))
            column = self._to_column(values, len(indices))
            if name not in calls.table.column_names or column != contiguous(calls.table[name].take(indices)):
                yield ColumnUpdate(name, indices, column)


def _encode_changes(original: Row, row: Row, result: object) -> dict[str, bytes | None]:
    """Return the JSON of each value that a function returned or set in its row, if it differs from the original."""
    if result is not None and not isinstance(result, Mapping):
        raise InputError(
            f"returned a {type(result).__name__}. For `map` it must return a dict of the fields to change, as in "
            '{"text": text}, or None.'
        )
    values = dict.fromkeys(original) | row | dict(result or {})  # A key that was deleted from the row becomes null.
    cells = {}
    for key, value in values.items():
        name = original.aliases.get(normalize_name(str(key)), str(key))
        old_value = original.get(name)
        if type(value) is not type(old_value) or value != old_value:
            cells[name] = _encode_value(key, value)
    return cells


def _encode_value(key: str, value: object) -> bytes | None:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    try:
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_to_plain_value).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f'returned a value for "{key}" that can\'t be stored as JSON in UTF-8 ({error}).') from None


def _to_plain_value(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, date):
        return value.isoformat()
    raise TypeError(f"it is a {type(value).__name__}")
