"""The options with which a command is told how to read a file of records. A recipe has keys of the same names."""

from typing import Annotated

from typer import Option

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
