"""The built-in steps in a build: their ledger lines, their summaries, the report, and trials on a sample."""

import json
import re

import pytest
from typer.testing import CliRunner

import goldline
from goldline.cli import app
from goldline.errors import InputError
from goldline.report.pages import compute_funnel, write_report
from tests.corpus import documents, prose

ENGLISH = (
    "The ferry leaves the island at seven and reaches the town before the shops open. Most of its passengers have "
    "known each other since school. They sit in the same places every day and share a flask of coffee with the crew. "
    "When a storm is coming the captain rings them the night before. Nobody can remember that he was ever wrong."
)
OTHER_LANGUAGES = {
    "de": "Die Fähre verlässt die Insel um sieben Uhr und erreicht die Stadt, bevor die Geschäfte öffnen. Fast alle "
    "Fahrgäste kennen einander seit der Schule. Sie sitzen jeden Tag auf denselben Plätzen und teilen ihren Kaffee mit "
    "der Besatzung. Wenn ein Sturm aufzieht, ruft der Kapitän am Vorabend an. Geirrt hat er sich dabei noch nie.",
    "zh": "渡船七点离开小岛\uff0c在商店开门之前到达镇上。大多数乘客从上学时就互相认识。",
    "th": "เรือข้ามฟากออกจากเกาะตอนเจ็ดโมงและถึงเมืองก่อนร้านค้าเปิด ผู้โดยสารส่วนใหญ่รู้จักกันตั้งแต่สมัยเรียน",
    "hi": "नौका सात बजे द्वीप से निकलती है और दुकानें खुलने से पहले शहर पहुँच जाती है।",
}
PAGES = [{"id": name, "text": text} for name, text in {"en": ENGLISH, **OTHER_LANGUAGES}.items()]


def ledger_of(dataset):
    return {line["row_id"]: (line["reason"], line["detail"]) for line in dataset.ledger().to_pylist()}


def test_the_language_step_keeps_the_wanted_languages_and_names_the_others(corpus):
    shouted = {"id": "shouted", "text": ENGLISH.upper()[:200]}
    ledger = ledger_of(
        corpus.build([*PAGES, shouted, {"id": "blank", "text": " "}], clean=[{"language": ["EN", "zh"]}])
    )
    assert {name: reason for name, (reason, _) in ledger.items() if reason} == {
        **dict.fromkeys(["de", "th", "hi"], "language"),
        "blank": "too-short",
    }
    assert re.fullmatch(
        r"min_score: the probability of en or zh is 0.0\d\d, below 0.65. It is most likely in de .*", ledger["de"][1]
    )


def test_english_rules_spare_other_languages_and_say_so(corpus):
    junk = [
        {"id": "short", "text": "The ferry leaves at seven."},
        {"id": "numbers", "text": " ".join(map(str, range(1000, 1100)))},
        {"id": "chorus", "text": "渡船七点离开小岛。\n" * 10},
    ]
    dataset = corpus.build([*PAGES, *junk], clean=[{"quality": ["gopher", "c4", "fineweb"]}])
    ledger = ledger_of(dataset)
    assert dataset.rows("train", ["id", "text"]).to_pylist() == PAGES
    assert ledger["en"] == (None, None)
    assert ledger["de"] == (None, "not-english: gopher.min_stop_words was not applied.")
    assert ledger["short"] == ("quality", "gopher.min_words: the number of words is 5, below 50.")
    assert ledger["numbers"][1].startswith("gopher.min_alphabetic_words")
    assert ledger["chorus"] == ("quality", "gopher.max_duplicate_lines: the share of repeated lines is 0.9, above 0.3.")
    assert dataset.manifest.notes == {"not-english": 4}
    assert "not applied to 4 documents in other languages" in dataset.warnings[0]


def test_a_mapping_sets_thresholds_and_the_histogram_divides_at_them(corpus):
    words = ENGLISH.split()
    records = [{"id": str(count), "text": " ".join(words[:count])} for count in (19, 20, 21, 40, 41)]
    dataset = corpus.build(records, clean=[{"quality": {"gopher": {"min_words": 20, "max_words": 40}}}])
    assert [name for name, (reason, _) in ledger_of(dataset).items() if reason == "quality"] == ["19", "41"]
    rules = dataset.cleaning()[0].rules
    assert rules["min_words"].distribution.counts == [0] * 9 + [1, 2] + [0] * 8 + [2]
    assert rules["max_words"].distribution.counts == [0] * 4 + [2, 1, 0, 0, 0, 1, 1] + [0] * 9
    assert [example.row_id for example in rules["max_words"].examples] == ["41"]


def test_c4_edits_and_drops_documents(corpus):
    pages = {"menu": f"Home\nAbout\n{ENGLISH}", "code": f"{ENGLISH}\nThe set is {{1}} here.", "few": ENGLISH[:140]}
    dataset = corpus.build([{"id": name, "text": text} for name, text in pages.items()], clean=[{"quality": "c4"}])
    assert dataset.rows("train")["text"].to_pylist() == [ENGLISH]
    assert ledger_of(dataset) == {
        "menu": (None, "c4-edited: 2 lines removed by sentence_ends."),
        "code": ("quality", 'c4.curly_brackets: it contains "{".'),
        "few": ("quality", "c4.min_sentences: the number of sentences that are left is 2, below 5."),
    }
    assert dataset.cleaning()[0].rules["sentence_ends"].examples[0].before == "Home"


@pytest.mark.parametrize("partition_rows", [500_000, 30])
def test_repeated_lines_are_counted_across_shards_and_copies_count_once(
    corpus, small_shards, monkeypatch, partition_rows
):
    monkeypatch.setattr("goldline.engine.shuffle.PARTITION_ROWS", partition_rows)
    records = [{"id": f"d{n}", "text": f"{prose(n)}\n---"} for n in range(80)]
    for n in (0, 40, 79):
        records[n]["text"] = f" Sign in\r\n\n{records[n]['text']}"
    for n in (1, 78):
        records[n]["text"] += "\nOnly twice\nOnly twice"
    records += [{"id": "menu", "text": "Sign in"}, *({"id": f"copy{n}", "text": prose("copied")} for n in range(3))]
    dataset = corpus.build(records, clean=[{"repeated_lines": 3}])
    texts = dict(zip(*dataset.rows("train", ["id", "text"]).to_pydict().values(), strict=True))
    assert texts["d40"] == f"{prose(40)}\n---"
    assert texts["d1"].endswith("Only twice")
    assert dataset.manifest.reasons == {"duplicate": 2, "repeated-lines": 1}
    assert dataset.manifest.notes == {"lines-removed": 3}


def test_chats_are_masked_and_identified_inside_their_json(corpus):
    def chat(question, answer):
        return {"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]}

    records = [
        chat(f"{ENGLISH}\nann@example.org", json.dumps({"to": "x\nbo@example.org"})),
        chat(OTHER_LANGUAGES["de"], "Ja."),
    ]
    dataset = corpus.build(records, kind="chat", clean=[{"mask": "email"}, {"language": "en"}])
    (turns,) = map(json.loads, dataset.rows("train")["turns"].to_pylist())
    assert turns[0]["content"] == f"{ENGLISH}\n<EMAIL>"
    assert json.loads(turns[1]["content"]) == {"to": "x\n<EMAIL>"}
    assert dataset.manifest.reasons == {"language": 1}


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([{"language": "english"}], 'there is no language code "english".* Did you mean "en"'),
        ([{"qualty": "c4"}], 'unknown key "qualty". Did you mean "quality"'),
        ([{"quality": ["gophre"]}], 'unknown key "gophre". Did you mean "gopher"'),
        ([{"quality": {"gopher": {"min_word": 3}}}], 'Did you mean "min_words"'),
        ([{"quality": {"gopher": {"max_words": 3}}}], "min_words is above max_words"),
        ([{"language": "en", "mask": "ip"}], "a step has one key, and this one has 2"),
        ([{"mask": None}], "mask has no value"),
        ([{"mask": ["name"]}], "'email', 'ip' or 'phone'"),
        ([{"map": "steps.py"}], "function must be FILE.py:NAME"),
        ([{"map": "absent.py:tidy"}], "there is no such Python file"),
    ],
)
def test_a_mistake_in_a_step_names_its_line(corpus, steps, message):
    with pytest.raises(InputError, match=rf"recipe.yaml:7: .*{message}"):
        corpus.build(documents(range(2)), clean=steps)


def test_the_report_has_a_funnel_line_examples_and_a_histogram_for_each_step(corpus, browser, tmp_path):
    records = [
        *PAGES,
        {"id": "<b>", "text": "<script>document.title = 'the and of'</script> is what you should not type."},
    ]
    dataset = corpus.build(records, clean=[{"language": "en"}, {"quality": "gopher"}])
    assert [(step.name, step.dropped) for step in compute_funnel(dataset)][2:4] == [
        ("after clean 1, language", 4),
        ("after clean 2, quality: gopher", 1),
    ]
    write_report(dataset, None, tmp_path / "report.html")
    page = browser.new_page()
    page.goto((tmp_path / "report.html").as_uri())
    rule = page.locator("#cleaning .rule", has_text="min_words")
    rule.locator("summary").click()
    assert rule.locator("pre").inner_text() == records[-1]["text"]
    assert (rule.locator("rect").count(), rule.locator("rect.lost").count()) == (2, 1)
    assert "threshold 50" in rule.inner_text()


def test_a_sample_takes_records_from_every_source_and_publishes_nothing(corpus):
    recipe = corpus.recipe(
        documents(range(50)), documents(range(50, 90)), clean=[{"mask": "ip"}], split={"validation": 0.01}
    )
    result = CliRunner().invoke(app, ["build", str(recipe), "--sample", "7", "--json"])
    summary = json.loads(result.stdout)
    row_ids = goldline.open(summary["sample"]).ledger()["row_id"].to_pylist()
    assert row_ids == ["d0", "d1", "d2", "d3", "d50", "d51", "d52"]
    assert summary["cleaning"][0]["rows"] == 7
    assert not corpus.dataset.exists()
    assert goldline.build(recipe, overrides={"split.validation": 0}).manifest.rows["read"] == 90
