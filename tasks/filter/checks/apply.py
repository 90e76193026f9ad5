"""Match a recipe's checks with a dataset's columns, and apply them to one shard."""

from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from goldline.engine import marks
from goldline.engine.shards import Shard
from goldline.engine.user_columns import ColumnTypes
from goldline.errors import InputError, suggest
from goldline.tasks.filter.checks.columns import check_column, value_type
from goldline.tasks.filter.checks.unique import make_key_columns
from goldline.tasks.filter.checks.user_schema import UserSchema, find_column, match_schema
from goldline.tasks.filter.checks.values import blank_to_null, parse_values
from goldline.tasks.filter.where import record_columns
from goldline.tasks.plan import Plan


class RecordChecks:
    """A recipe's checks, for a dataset with these user columns. Making one fails if a check names an unknown column."""

    def __init__(self, plan: Plan, column_types: ColumnTypes) -> None:
        self._plan = plan
        self._column_types = column_types
        field_names = [field.name for field in plan.kind.fields]
        no_rows = pa.schema(dict.fromkeys([*field_names, "source"], pa.string())).empty_table()
        self._available: list[str] = record_columns(
            no_rows, plan.kind.fields, column_types, plan.kind.derived_columns
        ).column_names

        self._unique_types: list[Mapping[str, pa.DataType | None]] = []
        # The names are sorted, so that reordering the recipe's keys changes nothing, as for any other setting.
        self._rules = dict(sorted(plan.recipe.checks.columns.items()))
        for name, rules in self._rules.items():
            with plan.locations.error_context("checks", "columns", name):
                self._refuse_mapped_column(name)
                find_column(name, self._available)
            if rules.unique:
                self._unique_types.append({name: value_type(rules)})

        self._schema: UserSchema | None = None
        if plan.checks_code:
            # `record_columns` puts the user's own columns directly after the fields.
            field_count = sum(not field.part_of for field in plan.kind.fields)
            user_columns = self._available[field_count : field_count + len(column_types)]
            with plan.locations.error_context("checks", "schema"):
                self._schema = schema = match_schema(plan.checks_code, self._available, user_columns)
            self._unique_types += [{name: schema.types[name] for name in names} for names in schema.unique]

    @property
    def unique_rules(self) -> list[str]:
        """The column, or the columns joined by commas, of each `unique` rule."""
        return [", ".join(types) for types in self._unique_types]

    def check_fields_have_values(self, shards: Sequence[Shard]) -> None:
        """Fail if a check names an optional field of the kind that no record has, since it would check nothing."""
        for name in self._rules:
            if name.lower() in map(str.lower, self._column_types):
                continue
            for field in self._plan.kind.fields:
                if name.lower() not in (field.name, *field.column_names):
                    continue
                if all(shard.read([field.name])[field.name].null_count == shard.row_count for shard in shards):
                    where = self._plan.locations.line_of("checks", "columns", name)
                    raise InputError(f'{where}: no record has a column "{name}". {suggest(name, self._column_types)}')

    def apply(self, rows: pa.Table) -> pa.Table:
        """Drop the kept rows that fail a check, and add the columns by which `unique` later compares rows."""
        kind = self._plan.kind
        records = record_columns(rows, kind.fields, self._column_types, kind.derived_columns)
        texts = record_columns(rows, kind.fields, dict.fromkeys(self._column_types, "string"), kind.derived_columns)

        for name, rules in self._rules.items():
            values = pc.if_else(marks.is_kept(rows), self._read_text(texts, name), None)
            rows = marks.drop(rows, "filter", "invalid", check_column(name, values, rules))

        if self._schema:
            # Dropped rows are left out, because their values could make the user's code fail.
            is_kept = marks.is_kept(rows).combine_chunks()
            kept_texts = {name: self._read_text(texts, name).filter(is_kept) for name in self._schema.types}
            with self._plan.locations.error_context("checks", "schema"):
                failures = self._schema.check(records.filter(is_kept), kept_texts)
            details = pc.replace_with_mask(pa.nulls(len(rows), pa.string()), is_kept, failures)
            rows = marks.drop(rows, "filter", "invalid", details)

        for number, types in enumerate(self._unique_types):
            columns = [self._read_comparable(texts, name, target) for name, target in types.items()]
            rows = marks.with_columns(rows, **make_key_columns(number, columns))
        return rows

    def _refuse_mapped_column(self, name: str) -> None:
        """Fail if a source's `columns` key has turned the named column into a field, which has another name."""
        if name.lower() in map(str.lower, self._available):
            return
        for source in self._plan.recipe.sources:
            for field, column in source.columns.items():
                if column.lower() == name.lower():
                    raise InputError(f'the column "{column}" is read as the field {field}. Call it "{field}" here.')

    def _read_text(self, texts: pa.Table, name: str) -> pa.ChunkedArray:
        return blank_to_null(texts[find_column(name, self._available)])

    def _read_comparable(self, texts: pa.Table, name: str, target: pa.DataType | None) -> pa.ChunkedArray:
        """Return a column as text in which equal values of the target type, such as 7 and 7.0, are spelled alike."""
        return parse_values(self._read_text(texts, name), target or pa.string()).cast(pa.string())
