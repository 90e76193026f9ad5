"""The HTML report on systems' scores, opened in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.report.test_pages import MARKUP
from tests.shop import invoke_cli, question

pytestmark = pytest.mark.slow

OLDER = "SELECT name FROM customers WHERE age > 25"


def test_a_score_report_ranks_the_systems_and_shows_the_proof_of_luck(shop, page):
    records = [question(MARKUP, OLDER), question("How many?"), question("Nobody?", "SELECT 1 WHERE 0")]
    files = [
        shop.write("<b>weak.sql", [OLDER.replace(">", ">="), f"SELECT '{MARKUP}' FROM orders", "SELECT 1"]),
        shop.write("strong.sql", [record["query"] for record in records]),
    ]
    out = shop.folder / "report.html"
    invoke_cli("score", shop.write("dev.jsonl", records), *files, "--databases", shop.databases, "--report", out)
    page.goto(out.as_uri())
    expect(page.locator("#ranking th")).to_have_text(["strong.sql", "<b>weak.sql"])
    expect(page.locator("#ranking .lucky")).to_have_text(["0 lucky", "1 lucky"])
    expect(page.locator("#comparisons")).to_contain_text("2 to 0")
    expect(page.locator("#unscorable .tag")).to_have_text(["empty"])

    entries = page.locator("#marks details")
    page.get_by_label("System").select_option("<b>weak.sql")
    expect(entries.locator(".tag")).to_have_text(["lucky", "wrong", "unscorable"])
    page.get_by_label("verdict").select_option("lucky")
    entries.locator("summary").click()
    expect(entries).to_contain_text(MARKUP)
    expect(entries.locator("pre")).to_contain_text([OLDER, "age >= 25", "INSERT INTO"])
    expect(entries.locator(".answers table")).to_have_count(2)
    assert page.title() == "dev.jsonl · Goldline"
