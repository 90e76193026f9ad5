"""The arguments and options that several commands share, and checks of their values."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand, TyperOption

from goldline.cli.terminal import check_writable, err
from goldline.errors import InputError
from goldline.progress import LogProgress

_DATABASE_SUFFIXES = (".sqlite", ".sqlite3", ".db")


class RepeatWarningCommand(TyperCommand):
    """A command that warns when an option that takes one value is given several. Typer silently keeps the last.

    This is not an error, because scripts override an option by appending it.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, parameters_seen = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(parameters_seen).items():
            if count > 1 and isinstance(option, TyperOption) and not option.multiple and not option.is_flag:
                LogProgress(err.print).warn(f"{option.opts[0]} is given {count} times. Only its last value is used.")
        return super().parse_args(ctx, args)


Recipe = Annotated[Path, Argument(metavar="RECIPE", help="The recipe's YAML file.")]
Address = Annotated[
    str, Argument(metavar="DATASET", help="STORE/NAME for a dataset's latest version, or STORE/NAME@VERSION.")
]
RunAddress = Annotated[
    str, Argument(metavar="RUN", help="STORE/NAME/runs/RUN, or STORE/NAME for the dataset's newest training run.")
]
Store = Annotated[
    str | None, Option(metavar="URI", help="The folder or s3:// address that holds datasets. Overrides the recipe.")
]
Workers = Annotated[int | None, Option(min=1, metavar="N", help="Number of worker processes. Default: one per core.")]
Ray = Annotated[
    str | None, Option(metavar="ADDRESS", help='The address of a running Ray cluster, or "off". Overrides the recipe.')
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Device = Annotated[str, Option(help="Where to run the model: auto, cpu, cuda or mps.")]
RetrainTokenizer = Annotated[
    bool, Option("--retrain-tokenizer", help="Train a new tokenizer instead of reusing the dataset's current one.")
]
ResumeFrom = Annotated[
    str | None, Option(metavar="RUN", help="Continue training from another run, even one that used different data.")
]


# For the commands that run gold SQL without a recipe.
Questions = Annotated[Path, Argument(metavar="QUESTIONS", help="A file of questions with their gold SQL.")]
Databases = Annotated[
    list[str] | None,
    Option(
        metavar="PATH",
        help="A SQLite file, a folder of them, or a postgresql:// address. Repeatable. "
        "Leave it out if each question has its own CREATE and INSERT statements.",
    ),
]
Now = Annotated[
    str | None, Option(metavar="DATE", help="The date or time that queries see as the present, such as 2026-03-31.")
]
Columns = Annotated[
    list[str] | None,
    Option(metavar="FIELD=COLUMN", help="Read a field from this column, as in gold_sql=answer. Repeatable."),
]
MaxSteps = Annotated[int, Option(min=1, help="Stop a query after this many SQLite VM steps.")]
MaxRows = Annotated[int, Option(min=1, help="Stop a query that returns more rows than this.")]
MaxBytes = Annotated[int, Option(min=1, help="Stop a query that returns more bytes than this.")]


# For the commands that read a file of records. A recipe has keys of the same names.
_PANEL = "Reading the file"

Encoding = Annotated[
    str | None,
    Option(metavar="NAME", help="The text encoding if it isn't Unicode, as in windows-1252.", rich_help_panel=_PANEL),
]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook to read.", rich_help_panel=_PANEL)]
Quoted = Annotated[
    bool | None,
    Option(
        "--quoted/--unquoted",
        help="Whether quotes in a TSV or CSV file enclose cells, or are ordinary characters.",
        show_default=False,
        rich_help_panel=_PANEL,
    ),
]
RecordsKey = Annotated[
    str | None, Option(metavar="NAME", help="The key of a JSON object that holds the records.", rich_help_panel=_PANEL)
]


def parse_columns(pairs: list[str]) -> dict[str, str]:
    """Turn the values of `--column` into a mapping from fields to columns."""
    columns = {}
    for pair in pairs:
        field, _, column = pair.partition("=")
        if not column:
            raise InputError(f'--column takes FIELD=COLUMN, as in gold_sql=answer, but "{pair}" names no column.')
        if field in columns:
            raise InputError(f"--column gives the field {field} twice. Keep one of them.")
        columns[field] = column
    return columns


def check_output(path: Path, inputs: list[Path]) -> None:
    """Raise if an output file can't be written, or would overwrite one of the inputs or a database."""
    for input_path in inputs:
        check_writable(path, input_path.expanduser())
    if path.is_file() and path.suffix in _DATABASE_SUFFIXES:
        raise InputError(f"{path}: this is a database, and it would be overwritten. Name another file.")
