"""Write workbooks, and read a file with Goldline's readers into plain values that a test can compare."""

import io
from typing import NamedTuple

import openpyxl

from goldline.sources.cells import as_text
from goldline.sources.readers.options import ReadOptions
from goldline.sources.readers.records import read_records


class Reading(NamedTuple):
    records: list
    """A dict of the text of each record's cells that aren't null, or for an unreadable record its problem."""
    warnings: list


def read_file(path, content=None, **options):
    """Read a file with these options, after writing `content` to it if that is given."""
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    reading = Reading([], [])
    for batch in read_records(path, path.name, ReadOptions(**options), reading.warnings.append):
        columns = {name: as_text(batch.table[name]).to_pylist() for name in batch.table.column_names}
        for row, problem in enumerate(batch.problems.to_pylist()):
            reading.records.append(
                problem or {name: cells[row] for name, cells in columns.items() if cells[row] is not None}
            )
    return reading


def make_workbook(hidden=(), **rows_by_sheet):
    """Return the bytes of a workbook with these sheets, each of which is a list of rows."""
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, rows in rows_by_sheet.items():
        sheet = workbook.create_sheet(title)
        sheet.sheet_state = "hidden" if title in hidden else "visible"
        for row in rows:
            sheet.append(row)
    sink = io.BytesIO()
    workbook.save(sink)
    return sink.getvalue()
