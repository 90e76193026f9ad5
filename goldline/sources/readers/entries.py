"""What the readers of text formats yield."""

from typing import NamedTuple


class Entry(NamedTuple):
    """One record, and the text that it was read from."""

    text: str
    value: object = None
    problem: str | None = None


class Frame(NamedTuple):
    """The text around and between a file's records, with which some of them make a file of the same form."""

    head: str = ""
    between: str = ""
    tail: str = ""
