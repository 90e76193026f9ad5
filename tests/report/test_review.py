"""Reviewing findings in Chromium, and using the downloaded corrections in a build and in an audit."""

import json

import pytest
from playwright.sync_api import expect

import goldline
from goldline.commands.diff import diff_versions
from goldline.report.pages import write_report
from tests.shop import invoke_cli, outcomes, question, valid_questions

pytestmark = pytest.mark.slow

TIED = "SELECT name FROM customers ORDER BY age DESC LIMIT 1"
MARKUP = "SELECT '</textarea></script><img src=x>\"é' || count(*) FROM orders"
RECORDS = [
    *valid_questions([0]),
    # These three have no ids, and the last two are copies of one record.
    *(question(text, TIED) for text in ("Who is the oldest?", "Name the eldest.", "Name the eldest.")),
    *(question(f"Most points, plus {n}?", f"SELECT max(points) || {n} FROM customers", id=f"p{n}") for n in range(4)),
    question("Who is in Elm?", "SELECT name FROM customers WHERE town = 'elm'", id="elm"),
    question("Nobody?", "SELECT 1 WHERE 0", id="<b>none</b>"),
    question("Who is first?", "SELECT town FROM customers LIMIT 1", id="first"),
    question("What is half?", "SELECT sum(size) / 2 FROM orders", id="half"),
]


def find_row(page, text):
    return page.locator(".finding", has=page.locator("summary", has_text=text)).first


def download(page, folder):
    with page.expect_download() as started:
        page.get_by_role("button", name="Download corrections").click()
    started.value.save_as(folder / "corrections.jsonl")
    records = map(json.loads, (folder / "corrections.jsonl").read_text().splitlines())
    return {record.pop("id"): record for record in records}


def test_ten_decisions_reach_the_rebuild_and_the_audit_and_survive_a_second_round(shop, page):
    before, report = shop.build(RECORDS), shop.folder / "report.html"
    write_report(before, None, report)
    page.goto(report.as_uri())
    causes = page.locator(".cause strong")
    expect(causes).to_have_text(["4 rows share the column customers.points", "3 rows share one gold"])
    expect(page.locator(".cause").first.get_by_role("button", name="Edit")).to_be_disabled()
    expect(find_row(page, "Nobody?").get_by_role("button", name="Keep")).to_be_disabled()

    # Shift+A accepts the first group's suggestions. The tied group is dropped by mistake, and then kept.
    for key in ("n", "Shift+A", "Shift+D", "u", "p", "Shift+K"):
        page.keyboard.press(key)
    expect(page.locator(".progress")).to_have_text("7 of 11 rows decided")
    find_row(page, "Who is in Elm?").get_by_role("button", name="Drop").click()
    find_row(page, "Who is first?").get_by_role("button", name="Keep").click()
    find_row(page, "Nobody?").locator("summary").press("e")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".editor")).to_contain_text("differs from the gold")
    page.get_by_label("New gold SQL").fill(MARKUP)
    page.keyboard.press("Control+Enter")

    page.reload()
    expect(page.locator(".progress")).to_have_text("10 of 11 rows decided")
    page.select_option("[name=status]", "undecided")
    expect(page.locator("#findings summary")).to_contain_text(["What is half?"])
    first_round = download(page, shop.folder)
    assert len(first_round) == 10
    assert first_round["train.jsonl:<b>none</b>"]["gold_sql"] == MARKUP

    after = shop.build(RECORDS, sql={"corrections": "corrections.jsonl"})
    counts = diff_versions(before, after, None).counts
    # Five golds changed. Four rows are back: the edited one, and those kept but for the copy, which is a duplicate.
    assert (counts["changed"], counts["restored"]) == (5, 4)
    assert outcomes(after)["elm"] == "reviewed"
    audited = goldline.audit(shop.folder / "train.jsonl", shop.databases, corrections=shop.folder / "corrections.jsonl")
    reasons = dict(zip(*audited.questions.select(["row_id", "reason"]).to_pydict().values(), strict=True))
    assert reasons == dict.fromkeys(outcomes(after)) | {"elm": "reviewed"}

    write_report(after, None, report)
    page.reload()
    expect(find_row(page, "Who is in Elm?").locator(".status")).to_have_text("dropped earlier")
    find_row(page, "What is half?").get_by_role("button", name="Accept").click()
    find_row(page, "Who is first?").get_by_role("button", name="Drop").click()
    second_round = download(page, shop.folder)
    assert "CAST" in second_round.pop("train.jsonl:half")["gold_sql"]
    assert second_round.pop("train.jsonl:first")["decision"] == "drop"
    assert second_round == {name: record for name, record in first_round.items() if name != "train.jsonl:first"}


def test_an_audit_report_keeps_earlier_corrections_and_decides_on_rows_that_are_not_shown(shop, page):
    questions = shop.write("q.jsonl", [question(f"Oldest {n}?", "SELECT 1 WHERE 0", id=n) for n in range(2000)])
    earlier = [{"id": "7", "gold_sql": TIED, "note": "By Ann."}, {"id": "other.csv:7", "decision": "keep"}]
    report = shop.folder / "report.html"
    corrections = shop.write("earlier.jsonl", earlier)
    invoke_cli("audit", questions, "--databases", shop.databases, "--corrections", corrections, "--report", report)
    page.goto(report.as_uri())
    expect(page.locator(".finding")).to_have_count(4)
    page.locator(".cause").get_by_role("button", name="Drop").click()
    find_row(page, "Oldest 7?").get_by_role("button", name="Keep").click()
    downloaded = download(page, shop.folder)
    assert downloaded.pop("7") == {
        "gold_sql": TIED,
        "decision": "keep",
        "note": "By Ann. Kept in review: tie-at-limit.",
    }
    assert downloaded.pop("other.csv:7") == {"decision": "keep"}
    assert {name: record["decision"] for name, record in downloaded.items()} == {
        f"q.jsonl:{n}": "drop" for n in range(2000) if n != 7
    }
