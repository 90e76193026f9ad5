"""The HTML summary that a dataset shows in a notebook."""

from dataclasses import replace
from xml.etree import ElementTree

import pytest

from goldline.schemas.manifest import Manifest, SourceSummary, TokenizerSummary
from goldline.schemas.reasons import NOTES, REASONS
from goldline.store.dataset import Dataset
from goldline.store.layout import DatasetFolder
from goldline.store.notebook import MAX_LISTED_SOURCES, render_summary
from tests.corpus import documents

MARKUP = """<img src="x"><b>R&D's"""
MANIFEST = Manifest(
    name="shop",
    kind="sql",
    settings={},
    engines={},
    sources=[SourceSummary("train.json", 1250, None), SourceSummary("dev.json", 30, "test")],
    rows={"read": 1280, "train": 1200, "validation": 40, "test": 30, "dropped": 10},
    reasons={"duplicate": 3, "my-own-check": 7},
    notes={"shortened": 2},
    tokens={"train": 1_234_567, "validation": 4000, "test": 3000},
    tokenizer=TokenizerSummary("made-up/model", "abc", False, vocab_size=49152, context=1024, stop_ids=[2], pad_id=0),
    files=[],
)


def table_rows(html):
    return [[cell.text or "" for cell in row] for row in ElementTree.fromstring(html).iter("tr")]


def visible_text(html):
    return "".join(ElementTree.fromstring(html).itertext())


def test_the_summary_shows_the_manifest_and_reads_no_file(tmp_path):
    html = Dataset(DatasetFolder.of(tmp_path / "absent"), MANIFEST)._repr_html_()
    assert table_rows(html) == [
        ["Split", "Rows", "Tokens"],
        ["train", "1,200", "1,234,567"],
        ["validation", "40", "4,000"],
        ["test", "30", "3,000"],
        ["dropped", "10", ""],
        ["Dropped because", "Rows", "Meaning"],
        ["my-own-check", "7", ""],
        ["duplicate", "3", REASONS["duplicate"]],
        ["Kept with a note", "Rows", "Meaning"],
        ["shortened", "2", NOTES["shortened"]],
        ["Source", "Records", "Pinned to"],
        ["train.json", "1,250", ""],
        ["dev.json", "30", "test"],
    ]
    assert f"shop, version {MANIFEST.version}, kind sql" in visible_text(html)
    assert "Tokenizer: made-up/model. Vocabulary size: 49,152. Context: 1,024 tokens." in visible_text(html)


def test_a_source_name_that_holds_html_is_shown_as_text(corpus):
    corpus.write(f"{MARKUP}.jsonl", documents(range(5)))
    html = corpus.build(sources=[{"path": f"{MARKUP}.jsonl"}])._repr_html_()
    assert "<img" not in html
    assert [f"{MARKUP}.jsonl", "5", ""] in table_rows(html)
    assert "Tokenizer: trained on this dataset." in visible_text(html)
    assert "Dropped because" not in html


def test_every_other_text_from_a_user_is_escaped():
    tokenizer = replace(MANIFEST.tokenizer, name=MARKUP)
    manifest = replace(MANIFEST, name=MARKUP, kind=MARKUP, reasons={MARKUP: 1}, notes={MARKUP: 1}, tokenizer=tokenizer)
    html = render_summary(manifest)
    assert "<img" not in html
    assert visible_text(html).count(MARKUP) == 5


def test_very_many_sources_are_added_up_in_one_row():
    sources = [SourceSummary(f"{number}.jsonl", 3, None) for number in range(MAX_LISTED_SOURCES + 1000)]
    rows = table_rows(render_summary(replace(MANIFEST, sources=sources)))
    assert rows[-2:] == [[f"{MAX_LISTED_SOURCES - 1}.jsonl", "3", ""], ["and 1,000 more", "3,000", ""]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text_color", "background"), [("rgb(0, 0, 0)", "white"), ("rgb(230, 230, 230)", "black")], ids=["light", "dark"]
)
def test_the_summary_takes_its_colors_from_the_notebook(browser, text_color, background):
    page = browser.new_page()
    page.set_content(f'<body style="color:{text_color};background:{background}">{render_summary(MANIFEST)}</body>')
    styles = page.eval_on_selector_all(
        "body *", "elements => elements.map(e => [getComputedStyle(e).color, getComputedStyle(e).backgroundColor])"
    )
    assert {tuple(style) for style in styles} == {(text_color, "rgba(0, 0, 0, 0)")}
