"""The HTML reports, opened in Chromium."""

import pytest
from playwright.sync_api import expect

from goldline.progress import SILENT
from goldline.report.pages import write_report
from goldline.schemas.train import EvaluateSettings, TrainSettings
from goldline.tasks.train import evaluate
from goldline.training.loop import train
from tests.shop import TINY_MODEL, question, run_cli, valid_questions

pytestmark = pytest.mark.slow

MARKUP = '</script><img src=x onerror="document.title=1"> {{ 7 * 7 }}'
RECORDS = [
    *valid_questions(range(6)),
    question(MARKUP, f"SELECT name, '{MARKUP}' FROM oldest", id=MARKUP),
    question("Who has the most points?", "SELECT max(points) FROM customers"),
    question(""),
    *(question(f"Nobody {n}?", f"SELECT {n} WHERE 0") for n in range(30)),
]


def test_a_dataset_report_shows_its_charts_and_can_be_searched(shop, page):
    dataset = shop.build(RECORDS, valid_questions([1]))
    run = train(dataset, TrainSettings(TINY_MODEL, steps=3), SILENT)
    evaluate(run, EvaluateSettings(max_new_tokens=2), SILENT)
    out = shop.folder / "report.html"
    assert run_cli("report", shop.dataset, "--out", out).returncode == 0
    page.goto(out.as_uri())
    expect(page.locator("#funnel td:nth-child(3)")).to_have_text(["40", "39", "8", "7", "7"])
    expect(page.locator("#reasons .tag")).to_have_text(["empty", "invalid", "leak", "tie-at-limit"])
    expect(page.locator("#samples pre")).to_have_count(4)
    assert set(page.locator("#samples pre mark").all_text_contents()) <= {f"{row['query']}<eos>" for row in RECORDS}
    expect(page.locator("#splits svg")).to_have_count(2)
    assert len(page.locator("#loss polyline").get_attribute("points").split()) == 3
    expect(page.locator("#scores")).to_contain_text("0.0%")

    entries = page.locator("#findings details")
    expect(entries).to_have_count(25)
    page.click("#findings .more")
    expect(entries).to_have_count(32)
    page.select_option("#findings [name=verdict]", "undetermined")
    entries.locator("summary").click()
    for text in (MARKUP, "'Ada'", "'Bo'", "Proof"):
        expect(entries.get_by_text(text).first).to_be_visible()
    expect(page.locator("img")).to_have_count(0)
    page.select_option("#findings [name=verdict]", "")
    page.fill("#findings input", "MOST points")
    expect(entries).to_contain_text(["Suggested fix"])
    page.select_option("#dropped select", "leak")
    expect(page.locator("#dropped details")).to_contain_text(["test.jsonl:q1"])
    expect(page.locator(".sample")).to_have_count(0)


def test_a_sampled_list_is_labelled_and_keeps_rare_causes(shop, page, monkeypatch):
    monkeypatch.setattr("goldline.report.lists.MAX_FINDINGS", 6)
    write_report(shop.build(RECORDS), None, out := shop.folder / "report.html")
    page.goto(out.as_uri())
    expect(page.locator("#findings .sample")).to_contain_text("sample: 6 of 32")
    assert set(page.locator("#findings .tag").all_inner_texts()) == {"empty", "tie-at-limit", "text-as-number"}


def test_an_audit_report_counts_verdicts_and_filters_by_check(shop, page):
    out = shop.folder / "report.html"
    assert (
        run_cli("audit", shop.write("<b>.jsonl", RECORDS), "--databases", shop.databases, "--report", out).returncode
        == 0
    )
    page.goto(out.as_uri())
    expect(page.locator("h1")).to_have_text("<b>.jsonl")
    expect(page.locator(".tile strong")).to_have_text(["39", "6", "1", "1", "31"])
    page.select_option("#findings [name=check]", "text-as-number")
    expect(page.locator("#findings summary")).to_contain_text(["position 7"])
