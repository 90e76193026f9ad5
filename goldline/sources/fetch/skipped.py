"""Tell the user which files of a folder, glob or archive were not read, and why."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from goldline.progress import Progress
from goldline.sources.fetch.selection import format_names, is_boilerplate


@dataclass(frozen=True)
class SkippedFile:
    """A file that is at a source's address, but is not read."""

    name: str
    path: Path
    reason: str
    """Why, in a few words that fit any number of files, such as "not a table"."""


def warn_about_empty(names: list[str], progress: Progress) -> None:
    """Warn about the files of a source that have no records, if there are any."""
    if names:
        progress.warn(f"There are no records in {format_names(names)}. Check that each file was written completely.")


def warn_about_skipped(source_name: str, files: Sequence[SkippedFile], progress: Progress) -> None:
    """Warn once for each reason. Files such as a README are not worth a warning."""
    names_by_reason: dict[str, list[str]] = {}
    for file in files:
        if not is_boilerplate(file.name):
            names_by_reason.setdefault(file.reason, []).append(file.name)
    for reason, names in names_by_reason.items():
        progress.warn(
            f"{source_name}: skipped {format_names(names)} ({reason}). To read such a file, list it as a source of its "
            "own. To leave it out, give a pattern that doesn't match it."
        )
