"""Regression tests for bugs that other pipelines and trainers have shipped.

docs/development.md lists the other such bugs, and where each is tested.
"""

import json

import pytest
from tokenizers import Tokenizer, processors

from goldline.sources.readers import records
from goldline.sources.readers.records import read_records
from tests.corpus import documents
from tests.decisions import build_decisions, decision
from tests.shop import valid_questions
from tests.traces import PLAIN_TEMPLATE, build_traces, decode_targets, reply, trace_with_errors, user


def test_a_template_without_generation_markers_still_gives_a_loss_mask(tmp_path):
    assert "generation" not in PLAIN_TEMPLATE
    dataset = build_traces(tmp_path, [{"messages": [user("Hi."), reply("Hello.")]}])
    assert decode_targets(dataset) == ["Hello.<eos>"]


def test_a_conversation_without_an_assistant_turn_is_dropped_as_malformed(tmp_path):
    dataset = build_traces(tmp_path, [{"messages": [user("Hi."), reply("Hello.")]}, {"messages": [user("Anyone?")]}])
    assert dataset.manifest.reasons == {"malformed": 1}


def test_a_valid_row_with_an_empty_loss_mask_is_dropped_as_no_target(tmp_path):
    # A decision without gold passes validation and filtering, so only the rule in the tokenize stage can drop it.
    dataset = build_decisions(tmp_path, [decision(1), decision(2, gold=None)])
    assert dataset.ledger().select(["fate", "stage", "reason"]).to_pylist() == [
        {"fate": "train", "stage": None, "reason": None},
        {"fate": "dropped", "stage": "tokenize", "reason": "no-target"},
    ]


def test_bos_appears_once_when_both_the_template_and_the_tokenizer_add_it(shop):
    folder = shop.folder / "tokenizer"
    shop.build(valid_questions([1])).save_tokenizer(folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.post_processor = processors.TemplateProcessing(single="<bos> $A", special_tokens=[("<bos>", 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    template = "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}<eos>{% endfor %}"
    ids = (
        shop.build(valid_questions([1]), tokenizer={"name": "tokenizer", "chat_template": template})
        .tokens("train")[:]
        .tolist()
    )
    assert (ids[0], ids.count(1)) == (1, 1)


def test_column_types_are_not_inferred_from_the_first_rows(corpus, monkeypatch):
    monkeypatch.setattr("goldline.sources.readers.json_blocks.BLOCK_BYTES", 200)
    early = [{"id": n, "text": f"Number {n}.", "note": None} for n in range(50)]
    rows = corpus.build([*early, {"id": "007", "text": "2024-01-01", "note": "late"}]).rows("train").to_pylist()
    assert [(row["row_id"], row["note"]) for row in rows[-2:]] == [("49", None), ("007", "late")]
    assert rows[-1]["text"] == "2024-01-01"


def test_the_cache_key_has_the_tokenizers_content_and_template_but_not_its_path(corpus, tmp_path):
    first = build_traces(tmp_path / "traces", [trace_with_errors(1)])
    for name in ("original", "copy"):
        first.save_tokenizer(tmp_path / name)

    def build_tokens(**tokenizer):
        return (
            build_traces(tmp_path / "traces", [trace_with_errors(1)], tokenizer=tokenizer).tokens("train")[:].tolist()
        )

    def count_cached_results():
        return len(list(tmp_path.glob("traces/store/.goldline-cache/tokenize/*")))

    ids = build_tokens(name=str(tmp_path / "original"))
    cached_count = count_cached_results()
    assert build_tokens(name=str(tmp_path / "copy")) == ids
    assert count_cached_results() == cached_count
    assert build_tokens(name=str(tmp_path / "original"), chat_template=f"Hm.{PLAIN_TEMPLATE}") != ids


@pytest.mark.parametrize(("file_format", "header"), [("json", ""), ("csv", "id,text"), ("csv", "Title\nid,text")])
def test_batches_are_sized_by_bytes_and_not_by_rows(corpus, monkeypatch, file_format, header):
    monkeypatch.setattr(records, "BATCH_BYTES", 20_000)
    monkeypatch.setattr("goldline.sources.readers.json_blocks.BLOCK_BYTES", 20_000)
    long_records = documents(range(12), 1500)
    if file_format == "json":
        lines = [json.dumps(long_records)]
    else:
        lines = [header, *(",".join(record.values()) for record in long_records)]
    assert [len(batch.table) for batch in read_records(corpus.write(f"long.{file_format}", lines))] == [2] * 6
