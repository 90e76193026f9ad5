"""Excel workbooks: the values of cells, and the choice of sheet."""

import datetime
import io
import zipfile

import openpyxl
import pytest

from goldline import InputError
from goldline.sources.rewrite import rewrite
from tests.sources.reading import make_workbook, read_file


def replace_in_workbook(content, replacements):
    """Edit a workbook's XML, in order to store what Excel would and openpyxl doesn't."""
    sink = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as original, zipfile.ZipFile(sink, "w") as edited:
        parts = {name: original.read(name).decode() for name in original.namelist()}
        for old, new in replacements.items():
            (name,) = (name for name, xml in parts.items() if old in xml)
            parts[name] = parts[name].replace(old, new)
        for name, xml in parts.items():
            edited.writestr(name, xml)
    return sink.getvalue()


def test_cells_are_read_as_their_values_below_a_title(tmp_path):
    cases = [
        ("007", "General", "007"),
        (7, "0.00", "7"),
        (7, "00000", "00007"),
        (1e15, "General", "1000000000000000"),
        (1.1 * 3, "General", "3.3"),
        (0.5, "0%", "0.5"),
        (True, "General", "true"),
        (datetime.date(2024, 2, 1), "dd/mm/yyyy", "2024-02-01"),
        (datetime.datetime(2024, 2, 1, 9, 30), "yyyy-mm-dd h:mm", "2024-02-01 09:30:00"),
        ("two_x000D_\nlines", "General", "two\nlines"),
    ]
    workbook = openpyxl.Workbook()
    sheet = workbook.active
    sheet["B2"], sheet["B4"], sheet["C4"] = "Export of 1 May", "id", " Value "
    for row, (value, number_format, _) in enumerate(cases, 6):
        sheet.cell(row, 2, f"r{row}")
        sheet.cell(row, 3, value).number_format = number_format
    sheet.row_dimensions[6].hidden = True
    workbook.save(tmp_path / "a.xlsx")
    expected = [{"id": f"r{row}", "Value": text} for row, (_, _, text) in enumerate(cases, 6)]
    assert read_file(tmp_path / "a.xlsx") == (expected, [])
    rewrite(tmp_path / "a.xlsx", [False] + [True] * (len(cases) - 1), tmp_path / "out.xlsx")
    assert read_file(tmp_path / "out.xlsx").records == expected[1:]


def test_a_formula_gives_its_stored_result_and_without_one_its_record_is_invalid(tmp_path):
    path = tmp_path / "a.xlsx"
    content = make_workbook(data=[["id", "text"], ["a", "=1+1"], ["b", "=1-1"], ["c", "=B2"], ["d", "#N/A"]])
    results = {"<f>1+1</f>": "<f>1+1</f><v>2</v>", "<f>1-1</f>": "<f>1-1</f><v>0</v>"}
    content = replace_in_workbook(content, results)
    no_result = "holds a formula without its result; open the workbook in Excel and save it"
    first, last = {"id": "a", "text": "2"}, [f"cell B4 {no_result}", "cell B5 holds the error #N/A"]
    assert read_file(path, content).records == [first, f"cell B3 {no_result}", *last]
    calculated = replace_in_workbook(content, {'fullCalcOnLoad="1"': ""})
    assert read_file(path, calculated).records == [first, {"id": "b", "text": "0"}, *last]


def test_rows_beyond_the_range_that_a_sheet_declares_are_read(tmp_path):
    content = replace_in_workbook(make_workbook(data=[["id", "text"], [1, "a"], [2, "b"]]), {"A1:B3": "A1:A2"})
    assert read_file(tmp_path / "a.xlsx", content).records == [{"id": "1", "text": "a"}, {"id": "2", "text": "b"}]


def test_no_sheet_with_content_is_left_unread_without_a_word(tmp_path):
    path = tmp_path / "a.xlsx"
    first, second = [["text"], ["a"]], [["text"], ["b"]]
    assert read_file(path, make_workbook(blank=[], first=first)) == ([{"text": "a"}], [])
    with pytest.raises(InputError, match=r'"first", "second". Choose one with `sheet'):
        read_file(path, make_workbook(first=first, second=second))
    assert read_file(path, sheet="Second") == ([{"text": "b"}], [])
    with pytest.raises(InputError, match=r'no sheet "secnd"\. Did you mean "second"'):
        read_file(path, sheet="secnd")
    reading = read_file(path, make_workbook(hidden=["second"], first=first, second=second))
    assert reading.records == [{"text": "a"}]
    assert 'not the hidden "second"' in reading.warnings[0]
    reading = read_file(path, make_workbook(about=[["Exported on 1 May"]], first=first))
    assert (reading.records, 'and not "about"' in reading.warnings[0]) == ([{"text": "a"}], True)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-30], "damaged"),
        (lambda content: replace_in_workbook(content, {"</sheetData>": ""}), "damaged"),
        (lambda content: b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(500), "Save it as .xlsx"),
    ],
)
def test_a_workbook_that_cannot_be_read_is_an_error(tmp_path, damage, message):
    with pytest.raises(InputError, match=message):
        read_file(tmp_path / "a.xlsx", damage(make_workbook(data=[["text"], ["a"]])))
