"""Call a user's cleaning function on a shard's kept rows, one row or one batch at a time.

A row on which the function raises an exception is dropped as `invalid`.
"""

import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from goldline.arrays import Indices, batch_ranges, offsets_from_lengths
from goldline.config.user_package import UserFunction
from goldline.engine import user_columns
from goldline.errors import InputError
from goldline.kinds.fields import normalize_name
from goldline.tasks.clean.editor import ShardEditor
from goldline.tasks.clean.prose import parse_json_cell

BATCH_BYTES = 4 << 20
_MAX_MESSAGE_CHARACTERS = 300
_NOT_THE_ROWS_FAULT = (OSError, MemoryError, ImportError, SystemExit)
"""These stop the build. As a row's verdict they would be cached, though the next try might succeed."""


class Row(dict[str, Any]):
    """A row as a user's function gets it. A field can also be looked up by the name that it has in the source."""

    aliases: Mapping[str, str] = {}

    def __missing__(self, key: str) -> Any:
        name = self.aliases.get(normalize_name(str(key)))
        if name is None or not super().__contains__(name):
            raise KeyError(f"{key} (the row has {', '.join(self)})")
        return self[name]

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or super().__contains__(self.aliases.get(normalize_name(str(key))))

    def get(self, key: str, default: Any = None) -> Any:
        try:
            return self[key]
        except KeyError:
            return default


class UserCalls:
    """Gives a function the rows of one shard in the form that users know, and collects its failures."""

    def __init__(self, function: UserFunction, editor: ShardEditor, source_columns: Mapping[str, str]) -> None:
        """`source_columns` has the field for each column that a source's `columns` key names."""
        self._function = function
        self._call = function.load()
        self._editor = editor
        fields = editor.kind.fields
        own_names = [name for name in editor.column_types if name not in editor.copies.values()]
        renamed = user_columns.avoid_names([field.name for field in fields], own_names)
        self.own_columns = {name: original for original, name in renamed.items()}
        """The name in the file of each of the user's own columns, by the name under which the function sees it."""
        typed = user_columns.read_typed(editor.rows, editor.column_types)
        columns = {field.name: editor.rows[field.name] for field in fields}
        # As text, a chat's label of false would be true in a condition.
        columns |= {field: typed[name] for field, name in editor.copies.items() if editor.column_types[name] == "bool"}
        columns |= {name: typed[original] for name, original in self.own_columns.items()}
        self.file_column = user_columns.avoid_names(columns, ["source_file"])["source_file"]
        self.table = pa.table(columns | {self.file_column: editor.rows["source"]})

        self.aliases = {alias: field.name for field in fields for alias in field.column_names}
        self.aliases |= {normalize_name(column): field for column, field in source_columns.items()}
        self.aliases |= {normalize_name(column): field for field, column in editor.copies.items()}
        self.aliases |= {normalize_name(name): name for name in self.table.column_names}
        self._nested = [field.name for field in fields if field.nested]
        self._nested += [name for name, original in self.own_columns.items() if editor.column_types[original] == "json"]
        self.failures: dict[int, str] = {}
        """The ledger's detail for each row on which the function failed, by its index."""

    def call_on_rows(self, interpret: Callable[[Row, Row, object], Any]) -> Iterator[tuple[int, Any]]:
        """Yield each row's index, and what `interpret` makes of the row before and after the call and of its result."""
        for indices in self._list_batches():
            for index, cells in zip(indices.tolist(), self.table.take(indices).to_pylist(), strict=True):
                row = self._make_row(cells)
                try:
                    result = self._call(row)
                except (Exception, SystemExit) as error:  # The user's code can raise anything.
                    self._record_failure(index, error)
                    continue
                try:
                    yield index, interpret(self._make_row(cells), row, result)
                except InputError as error:
                    raise InputError(f"{self._function.name} {error} This was for {self._name_row(index)}.") from None

    def call_on_batches(self) -> Iterator[tuple[Indices, object]]:
        """Yield the indices of each batch's rows, and the function's result for them."""
        for indices in self._list_batches():
            yield from self._call_on_batch(indices)

    def _call_on_batch(self, indices: Indices) -> Iterator[tuple[Indices, object]]:
        """Call the function on a batch. If it fails, try each half, so that only the rows at fault are lost."""
        try:
            result = self._call(self.table.take(indices))
        except (Exception, SystemExit) as error:  # The user's code can raise anything.
            if len(indices) == 1 or isinstance(error, _NOT_THE_ROWS_FAULT):
                self._record_failure(int(indices[0]), error)
                return
        else:
            yield indices, result
            return
        yield from self._call_on_batch(indices[: len(indices) // 2])
        yield from self._call_on_batch(indices[len(indices) // 2 :])

    def _list_batches(self) -> list[Indices]:
        kept = self._editor.kept
        offsets = offsets_from_lengths(self._editor.rows["size"].to_numpy()[kept])
        return [kept[start:stop] for start, stop in batch_ranges(offsets, BATCH_BYTES)]

    def _make_row(self, cells: Mapping[str, Any]) -> Row:
        row = Row(cells)
        row.aliases = self.aliases
        for name in self._nested:
            if isinstance(cells[name], str):
                row[name] = parse_json_cell(cells[name])
        return row

    def _record_failure(self, index: int, error: BaseException) -> None:
        message = " ".join("".join(traceback.format_exception_only(error)).split())[:_MAX_MESSAGE_CHARACTERS]
        place = self._function.locate(error)
        description = f"{place}: {self._function.name} failed on {self._name_row(index)} with {message}"
        if isinstance(error, _NOT_THE_ROWS_FAULT):
            raise InputError(f"{description}\n{self._function.advise(error)}") from error
        self.failures[index] = description.encode(errors="backslashreplace").decode()

    def _name_row(self, index: int) -> str:
        return f"row {self._editor.rows['row_id'][index]} of {self._editor.rows['source'][index]}"
