"""The decisions kind: sequence layout, invalid questions and gold, and plain tables."""

import csv
import json
import random
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import goldline
from goldline import DecisionCollator, DecisionEncoder, InputError
from goldline.schemas.decisions import MARKERS
from goldline.tokenizing.vocabulary import Vocabulary
from tests.conftest import ROOT
from tests.decisions import QUESTIONS, build_decisions, decision
from tests.shop import ledger, outcomes

EOS_ID, QUESTION_MARKER_ID, LABEL_MARKER_ID = 2, 260, 261


@cache
def byte_vocabulary():
    """Return a vocabulary with no merges, in which each byte is a token."""
    return Vocabulary.train([], 260, None).with_markers(MARKERS)


def decode(ids):
    return byte_vocabulary().tokenizer().decode(list(ids), False)


def gold_targets(dataset, split="train"):
    """Return each sequence's gold probabilities, by question and label."""
    sequences = dataset.decisions(split)
    return [
        {
            question.name: dict(zip(question.labels, question.target or (), strict=False))
            for question in sequences[n].questions
        }
        for n in range(len(sequences))
    ]


@pytest.mark.parametrize(
    ("slots", "labels"),
    [
        ("none", "<<l>> false<<l>> true"),
        ("lead", "<<l>> -: options<<l>> false<<l>> true"),
        ("pair", "<<l>> -: options<<l>> false<<l>> -: options<<l>> true<<l>> -: options"),
    ],
)
def test_a_sequence_is_the_state_then_each_question_and_its_labels(slots, labels):
    row = {"state": '{"b": "<<l>><eos>", "a": 1}', "questions": {"warm": QUESTIONS["warm"]}}
    (sequence,) = DecisionEncoder(byte_vocabulary(), slots=slots)(row)
    assert decode(sequence.ids) == f'<bos>{{"a": 1, "b": "<<l>><eos>"}}<<q>> It is warm.{labels}<eos>'
    assert (sequence.ids.count(LABEL_MARKER_ID), sequence.ids.count(EOS_ID)) == (labels.count("<<l>>"), 1)


def random_row(rng):
    """Return a random row, and for each of its questions the expected target of each label's text."""

    def random_words():
        words = ["a", "bé", "<<l>>", "<<q>>", "<eos>", "-: options", "長い"]
        return " ".join(rng.choices(words, k=rng.randint(1, 3)))

    questions, gold, expected = {}, {}, {}
    for name in (f"q{n}" for n in rng.sample(range(99), rng.randint(1, 7))):
        question_type = rng.choice(["noul", "choice", "score"])
        labels_by_type = {"noul": ["false", "true"], "score": list("01234"), "choice": rng.sample("uvwxyz", 5)}
        labels = labels_by_type[question_type][: rng.randint(2, 5)]
        criteria = {label: random_words() for label in labels}
        weights = [rng.random() for _ in labels]
        questions[name] = {
            "type": question_type,
            "instructions": random_words(),
            "criteria": list(criteria.values()) if question_type == "score" else criteria,
        }
        probabilities = {label: weight / sum(weights) for label, weight in zip(labels, weights, strict=True)}
        gold[name] = rng.choice([None, {"probabilities": probabilities}])
        expected[name] = {
            f"<<l>> {label}: {criteria[label]}": probabilities[label] if gold[name] else 0 for label in labels
        }
    return {"state": random_words() * rng.randint(1, 200), "questions": questions, "gold": gold}, expected


def find_block_end(ids, start):
    """Return the position of the first marker or end token after `start`."""
    ends = np.flatnonzero(np.isin(ids, [EOS_ID, QUESTION_MARKER_ID, LABEL_MARKER_ID]))
    return ends[ends > start][0]


@pytest.mark.parametrize("slots", ["lead", "pair", "none"])
def test_shuffled_label_positions_point_at_their_own_markers_and_no_question_is_cut(slots):
    rng = random.Random(slots)
    encoder = DecisionEncoder(byte_vocabulary(), 800, slots=slots, max_questions=3)
    tokenizer = byte_vocabulary().tokenizer()

    def decode_block(ids, start):
        return tokenizer.decode(ids[start : find_block_end(ids, start)].tolist(), False)

    reordered_questions = shortened_rows = 0
    for epoch in range(60):
        row, expected = random_row(rng)
        sequences = encoder(row)
        batch = DecisionCollator(0, shuffle=True)(sequences, epoch)
        assert batch["input_ids"].shape[1] <= 800
        assert np.array_equal(batch["label_mask"], batch["group"] >= 0)
        assert (batch["qtype"] >= 0).sum() == len(expected)
        shortened_rows += any(sequence.cut for sequence in sequences)
        for number, name in enumerate(sorted(expected)):
            question = row["questions"][name]
            sequence, group = divmod(number, 3)
            ids = batch["input_ids"][sequence, : batch["attention_mask"][sequence].sum()]
            in_question = batch["group"][sequence] == group
            starts = batch["label_pos"][sequence, in_question]
            blocks = [decode_block(ids, start) for start in starts]
            label_targets = batch["target"][sequence, in_question].tolist()
            assert dict(zip(blocks, label_targets, strict=True)) == pytest.approx(expected[name])
            question_start = np.flatnonzero(ids == QUESTION_MARKER_ID)[group]
            assert decode_block(ids, question_start) == f"<<q>> {question['instructions']}"
            assert batch["label_end"][sequence, in_question].tolist() == [
                find_block_end(ids, start) for start in starts
            ]
            assert batch["qmask"][sequence, group] == bool(row["gold"][name])
            assert batch["qtype"][sequence, group] == ["noul", "choice", "score"].index(question["type"])
            if question["type"] == "score":
                assert blocks == list(expected[name])
            reordered_questions += blocks != sorted(blocks)
    assert reordered_questions > 50
    assert shortened_rows > 10


def test_each_fault_goes_to_the_ledger_with_its_questions_name(tmp_path):
    def with_question(number, **question):
        return decision(number, questions={"odd": {"instructions": "?", **question}}, gold={})

    faults = [
        (decision(1, gold={"colour": {"label": "rde"}}), "bad-gold", '"colour" has the gold label "rde"'),
        (
            decision(2, gold={"warm": {"probabilities": {"true": 1.0, "false": -0.01}}}),
            "bad-gold",
            '"warm" gives "false"',
        ),
        (
            decision(3, gold={"size": {"probabilities": [0.5, 0.3, 0.1]}}),
            "bad-gold",
            '"size" has probabilities that sum to 0.9',
        ),
        (decision(4, gold={"color": "red"}), "bad-gold", '"color" has gold, but is not asked'),
        (with_question(5, type="rank"), "bad-question", '"odd" has the unknown type "rank"'),
        (with_question(6, type="choice"), "bad-question", '"odd" is a choice with no criteria'),
        (with_question(7, type="score", criteria=[]), "bad-question", '"odd" is a score with no criteria'),
        (with_question(11, type="choice", criteria=["a_b", "a b"]), "bad-question", "reads alike: a b, a_b"),
        (decision(12, state='{"cut": "\\ud83d"}'), "invalid", "surrogate"),
        (decision(8, questions="{broken"), "invalid", "questions is not an object"),
        (decision(9, gold=None), "no-target", ""),
        (
            decision(10, questions=QUESTIONS | {"long": {"type": "noul", "instructions": "ŵ" * 9000 + "x y" * 400}}),
            "too-long",
            "under 32",
        ),
    ]
    partly_answered = decision(0, gold={"warm": True, "size": {"probabilities": {"0": 0.33, "1": "0.33", "2": 0.33}}})
    dataset = build_decisions(tmp_path, [partly_answered, *(row for row, _, _ in faults)])
    for row, reason, detail in faults:
        entry = ledger(dataset)[row["id"]]
        assert entry["reason"] == reason, entry
        assert detail in entry["detail"]
    assert gold_targets(dataset) == [
        {"colour": {}, "size": pytest.approx(dict.fromkeys("012", 1 / 3)), "warm": {"false": 0, "true": 1}}
    ]


def test_nested_rows_strings_and_parquet_give_the_same_tokens_and_targets(tmp_path):
    questions = QUESTIONS | {
        "colour": {**QUESTIONS["colour"], "criteria": dict.fromkeys(["red", "green", "blue"], "A hue")}
    }
    rows = [decision(n, questions={"colour": questions["colour"]}, gold={"colour": {"label": "red"}}) for n in range(2)]
    rows[1]["questions"] = {
        "colour": {**questions["colour"], "criteria": {"red": "R", "pink": "P"}},
        "warm": questions["warm"],
    }
    in_strings = [row | {key: json.dumps(row[key], indent=1) for key in ("state", "questions", "gold")} for row in rows]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "rows.parquet")
    parquet = {"sources": [{"path": str(tmp_path / "rows.parquet"), "split": "train"}]}
    built = [
        build_decisions(tmp_path / "a", rows),
        build_decisions(tmp_path / "b", in_strings),
        build_decisions(tmp_path / "c", None, **parquet),
    ]
    first, *others = ((dataset.tokens("train")[:].tolist(), gold_targets(dataset)) for dataset in built)
    assert others == [first] * 2


def test_questions_spill_into_more_sequences_long_states_are_noted_and_epochs_reorder_labels(tmp_path):
    rows = [decision(0), decision(1, state=" ".join(map(str, range(500))))]
    dataset = build_decisions(tmp_path, rows, decisions={"max_questions": 2})
    assert [list(questions) for questions in gold_targets(dataset)] == [["colour", "size"], ["warm"]] * 2
    assert ledger(dataset)["d1"]["detail"].startswith("state-shortened")
    epochs = list(dataset.loader("train", batch_size=4, epochs=6))
    assert len({tuple(sorted(map(tuple, batch["label_index"].tolist()))) for batch in epochs}) > 3
    assert len(dataset.to_datasets()["train"]) == 4


def test_a_plain_table_becomes_one_choice_and_a_state_in_two_splits_is_a_leak(tmp_path):
    (tmp_path / "train.csv").write_text(
        "Text,category,state\nLost card,cards,Ohio\nA loan?,loans,Utah\nhello  THERE,cards,Iowa\nBye,,Utah\n"
    )
    (tmp_path / "test.csv").write_text("text,category\nHello there,other\n")
    sources = [{"path": str(tmp_path / f"{split}.csv"), "split": split} for split in ("train", "test")]
    table = {"state": "text", "label": "category"}
    dataset = build_decisions(tmp_path, None, sources=sources, decisions=table)
    assert list(outcomes(dataset).values()) == ["train", "train", "leak", "no-target", "test"]
    assert gold_targets(dataset)[1] == {"label": {"cards": 0, "loans": 1, "other": 0}}
    listed = build_decisions(
        tmp_path, None, sources=sources, decisions=table | {"labels": ["other", "cards"]}, where="category != ''"
    )
    assert list(outcomes(listed).values()) == ["train", "bad-gold", "leak", "where", "test"]
    with pytest.raises(InputError, match="no column holds the label: none is called intent"):
        build_decisions(tmp_path, None, sources=sources, decisions=table | {"label": "intent"})


def test_spaces_inside_json_hide_no_leak_and_numbers_and_booleans_have_one_spelling(tmp_path):
    def row(text, label):
        return {"a": text, "b": "Same", "label": label}

    train, table = (
        [row("Where is\nit? ", "1.0"), row("B", "1.0"), row("C", "True")],
        {"state": ["a", "b"], "label": "label"},
    )
    for labels in ({}, {"labels": [True, 1]}):
        dataset = build_decisions(tmp_path, train, None, [row("where is it?", 1)], decisions=table | labels)
        assert list(outcomes(dataset).values()) == ["leak", "train", "train", "test"]
        assert gold_targets(dataset) == [{"label": {"1": 1, "true": 0}}, {"label": {"1": 0, "true": 1}}]


def test_labels_that_differ_only_in_case_and_a_file_with_no_usable_row_are_explained(tmp_path):
    rows = [{"text": "a", "kind": "Cards"}, {"text": "b", "kind": "cards"}]
    with pytest.raises(InputError, match='"Cards" and "cards" differ only in case'):
        build_decisions(tmp_path, rows, decisions={"state": "text", "label": "kind"})
    with pytest.raises(InputError, match='Question "warm" has the gold label "maybe"'):
        build_decisions(tmp_path, [decision(1, gold={"warm": "maybe"})])


@pytest.mark.parametrize("votes", ["votes", ["yes", "no"]])
def test_votes_become_a_distribution(tmp_path, votes):
    counts = [{"yes": 3, "no": 1}, {"yes": 0, "no": 0}, {"yes": -1, "no": 2}]
    rows = [{"a": "First", "b": str(n), "votes": count, **count} for n, count in enumerate(counts)]
    dataset = build_decisions(tmp_path, rows, decisions={"state": ["b", "a"], "votes": votes, "name": "fits"})
    assert list(outcomes(dataset).values()) == ["train", "bad-gold", "bad-gold"]
    assert (gold_targets(dataset), dataset.rows("train")["state"][0].as_py()) == (
        [{"fits": {"no": 0.25, "yes": 0.75}}],
        '{"a": "First", "b": "0"}',
    )


def test_the_example_has_its_planted_faults_and_validation_takes_15_percent(tmp_path):
    recipe = {"name": "support", "kind": "decisions", "sources": str(ROOT / "examples/support/messages.jsonl")}
    manifest = goldline.build(recipe, store=tmp_path, workers=1).manifest
    assert manifest.reasons == {"bad-gold": 2, "bad-question": 1}
    assert (manifest.settings["split"]["validation"], 30 < manifest.rows["validation"] < 60) == (0.15, True)


@pytest.mark.slow
def test_banking77_train_messages_that_occur_in_test_are_dropped(tmp_path, shared_data):
    train, test = (shared_data / "decisions" / f"{split}.csv" for split in ("train", "test"))
    with train.open(newline="") as train_file, test.open(newline="") as test_file:
        train_texts, test_texts = (
            [" ".join(row["text"].lower().split()) for row in csv.DictReader(file)] for file in (train_file, test_file)
        )
    sources = [{"path": str(train), "split": "train"}, {"path": str(test), "split": "test"}]
    dataset = build_decisions(
        tmp_path,
        None,
        context=2048,
        sources=sources,
        decisions={"state": "text", "label": "category"},
    )
    leaks = [line["position"] for line in dataset.ledger().to_pylist() if "Also in test" in (line["detail"] or "")]
    in_test = set(test_texts)
    assert leaks == [position for position, text in enumerate(train_texts) if text in in_test]
    assert len(leaks) == 7
