"""CSV and TSV files whose quotes, line endings or encoding could make a reader join, change or lose records."""

import csv
import io
import random

import pytest

from goldline import InputError
from goldline.sources.readers.options import ReadOptions
from goldline.sources.rewrite import copy_as_json_lines, rewrite
from tests.sources.reading import read_file

STRAY_QUOTES = 'id\ttext\n1\t"Hello\n2\tplain\n3\ta nail of 5"\n4\tlast\n'


def texts(reading):
    return [record if isinstance(record, str) else record["text"] for record in reading.records]


def test_stray_quotes_in_a_tsv_join_no_lines_and_the_user_can_choose_the_other_reading(tmp_path):
    path = tmp_path / "a.tsv"
    reading = read_file(path, STRAY_QUOTES)
    assert texts(reading) == ['"Hello', "plain", 'a nail of 5"', "last"]
    (warning,) = reading.warnings
    assert "a.tsv: lines 2 to 4" in warning
    assert "quoted: false" in warning
    assert read_file(path, quoted=False) == (reading.records, [])
    quoted = read_file(path, quoted=True)
    assert (texts(quoted), quoted.warnings) == (["Hello\n2\tplain\n3\ta nail of 5", "last"], [])


@pytest.mark.parametrize(
    ("content", "expected", "warns"),
    [
        # A line that quoting can't explain settles it for the whole file, however late it comes.
        ('id\ttext\n1\t"Hi"\n' + "2\tx\n" * 300 + '3\t"No," he said\n', ['"Hi"', *["x"] * 300, '"No," he said'], False),
        ('id\ttext\tn\n1\t"Hi\t7\n2\tx\t5"\n', ['"Hi', "x"], False),
        ('id\ttext\n1\t"Hi"\n2\t5" nail\n', ['"Hi"', '5" nail'], True),
        ('id\ttext\n1\t"Hi"\n2\tx\n', ["Hi", "x"], True),
        ('id\ttext\n1\t"Hi"\n2\t"5"" nail"\n', ["Hi", '5" nail'], False),
        ('"id"\t"text"\n"1"\t"Hi"\n', ["Hi"], False),
        ('id\ttext\n1\t"Hi\nragged\n3\t5"\n', ['"Hi', "line 3: 1 cells, but the header has 2", '5"'], True),
        ('text\n"Hi\nwell, then\n5"\n', ['"Hi', "well, then", '5"'], True),
    ],
)
def test_a_tsv_is_read_in_the_way_that_suits_all_of_it_with_a_warning_if_both_do(tmp_path, content, expected, warns):
    reading = read_file(tmp_path / "a.tsv", content)
    assert (texts(reading), bool(reading.warnings)) == (expected, warns)


@pytest.mark.parametrize("quoted", [True, False])
def test_a_random_tsv_is_read_as_it_was_written_or_else_with_a_warning(tmp_path, quoted):
    rng = random.Random(0)
    pieces = ['"', '"', "a", "b c", ",", *(["\n", "\t"] if quoted else [])]
    silent_count = 0
    for _ in range(300):
        cells = [
            ["".join(rng.choices(pieces, k=rng.randint(1, 4))) for _ in range(2)] for _ in range(rng.randint(1, 8))
        ]
        rows = [["id", "text", "note"], *([str(n), *pair] for n, pair in enumerate(cells))]
        text = io.StringIO()
        if quoted:
            csv.writer(text, delimiter="\t", lineterminator="\n").writerows(rows)
        else:
            text.writelines("\t".join(row) + "\n" for row in rows)
        expected = [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]
        reading = read_file(tmp_path / "a.tsv", text.getvalue())
        assert read_file(tmp_path / "a.tsv", quoted=quoted) == (expected, [])
        # An unquoted cell such as """a" is exactly what a quoting program writes, and nothing can tell the two apart.
        if not reading.warnings and (quoted or '""' not in text.getvalue()):
            assert reading.records == expected, text.getvalue()
            silent_count += 1
    assert silent_count > 50


def test_stray_quotes_in_a_csv_swallow_no_line_without_a_word(tmp_path):
    path = tmp_path / "a.csv"
    joined = read_file(path, STRAY_QUOTES.replace("\t", ","))
    assert (len(joined.records), "lines 2 to 4" in joined.warnings[0]) == (2, True)
    assert len(read_file(path, quoted=False).records) == 4
    too_narrow = read_file(path, 'id,text,n\n1,"Hi,7\n2,x,8\n3,y,5"\n')
    assert texts(too_narrow) == ["line 2: a quote is not closed, or text follows it", "x", "y"]
    assert read_file(path, 'id,text\n1,"Hi\nall\nwell, then"\n2,"a, b"\n').warnings == []
    beside_quoted_cells = 'id,text\n0,"a, b"\n1,"Hello there\n2,mid\n\n3,it is 5"\n'
    assert "lines 3 to 6" in read_file(path, beside_quoted_cells).warnings[0]
    assert read_file(path, beside_quoted_cells, quoted=True).warnings == []


@pytest.mark.parametrize("ending", ["\r", "\r\n", "\r\r\n"])
@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_a_line_feed_within_a_cell_is_kept_whatever_ends_the_lines(tmp_path, ending, delimiter):
    content = ending.join(["id,text", '1,"two\nlines\nor three"', "2,x", ""]).replace(",", delimiter)
    assert read_file(tmp_path / "a.csv", content) == (
        [{"id": "1", "text": "two\nlines\nor three"}, {"id": "2", "text": "x"}],
        [],
    )


def test_rows_that_only_look_like_padding_or_like_data_are_not_taken_for_it(tmp_path):
    path = tmp_path / "a.csv"
    assert texts(read_file(path, "text\nfirst\n;\n|\n")) == ["first", ";", "|"]
    assert texts(read_file(path, "id,text\n1,a\n\ufeffid,text\n2,b\n")) == ["a", "line 3: it repeats the header", "b"]
    assert read_file(path, "column_2,,text\na,b,c\n").records == [{"column_2": "a", "column_2_": "b", "text": "c"}]


@pytest.mark.parametrize(
    ("encoding", "text"), [("windows-1252", "café – 5 €"), ("shift-jis", "表計算ソフト"), ("KOI8-R", "привет")]
)
@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("a.csv", "id,text\n1,{}\n"),
        ("a.jsonl", '{{"id": "1", "text": "{}"}}\n'),
        ("a.json", '[{{"id": "1", "text": "{}"}}]'),
    ],
)
def test_another_encoding_is_read_only_if_it_is_named(tmp_path, encoding, text, name, template):
    content = template.format(text).encode(encoding)
    assert read_file(tmp_path / name, content, encoding=encoding) == ([{"id": "1", "text": text}], [])
    try:
        complaint = read_file(tmp_path / name).records[0]
    except InputError as error:  # In Shift JIS, half of a character can be a backslash, which breaks the JSON.
        complaint = str(error)
    assert "`encoding: windows-1252`" in complaint
    rewrite(tmp_path / name, [True], tmp_path / "out", ReadOptions(encoding))
    assert (tmp_path / "out").read_bytes() == content


def test_a_named_encoding_that_does_not_fit_is_reported(tmp_path):
    path = tmp_path / "a.csv"
    assert "valid UTF-8" in read_file(path, "id,text\n1,café\n", encoding="cp1252").warnings[0]
    assert read_file(path, "\ufeffid,text\n1,café\n", encoding="UTF8") == ([{"id": "1", "text": "café"}], [])
    for encoding in ("latin-1", "ISO-8859-15"):
        (warning,) = read_file(path, "id,text\n1,“café” 5 €\n".encode("cp1252"), encoding=encoding).warnings
        assert "name windows-1252" in warning
        assert "valid UTF-8" in read_file(path, "id,text\n1,“café”\n", encoding=encoding).warnings[0]
        assert read_file(path, "id,text\n1,café".encode(encoding), encoding=encoding).warnings == []
    assert "aren't cp1252" in read_file(path, b"id,text\n1,\x81\n", encoding="cp1252").records[0]
    with pytest.raises(InputError, match='no text encoding called "ansi"'):
        read_file(path, encoding="ansi")


def test_a_copy_as_json_lines_has_the_same_records_at_the_same_positions(tmp_path):
    (tmp_path / "a.tsv").write_bytes(b'id\ttext\n1\t"caf\xe9\nragged\n3\t5"\n')
    warnings = []
    copy_as_json_lines(
        tmp_path / "a.tsv", "a.tsv", ReadOptions("cp1252", quoted=False), tmp_path / "b", warnings.append
    )
    assert read_file(tmp_path / "b").records == [{"id": "1", "text": '"café'}, {}, {"id": "3", "text": '5"'}]
    assert warnings == ["a.tsv, position 1: line 3: 1 cells, but the header has 2."]


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ('1,"Cars, if "in stock" today","a, b"', 'Cars, if "in stock" today'),
        ('1,"Low, then high". Return both.,"a, ""b""\nc"', '"Low, then high". Return both.'),
        ('1,"Low" and, too, high,x', None),
        ('1,"a "b" c,x', None),
    ],
)
def test_undoubled_quotes_in_a_csv_cell_are_text_if_the_record_then_fits(tmp_path, line, text):
    invalid = "line 3: a quote is not closed, or text follows it"
    reading = read_file(tmp_path / "a.csv", f"id,text,note\n0,first,x\n{line}\n2,last,x\n")
    assert texts(reading) == ["first", text or invalid, "last"]
    assert ["a.csv: line 3: quotes" in warning for warning in reading.warnings] == [True] * bool(text)
    assert texts(read_file(tmp_path / "a.csv", quoted=True))[1] == invalid
