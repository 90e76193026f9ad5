"""Faults that other pipelines and trainers have shipped. docs/development.md says where the rest are tested."""

import json

import pytest
from tokenizers import Tokenizer, processors

from goldline.sources.readers import records
from goldline.sources.readers.records import read_records
from tests.corpus import documents
from tests.shop import sound
from tests.traces import PARTED, build_traces, reply, stumbling, taught, user


def test_a_template_with_no_generation_markers_still_has_targets_and_a_row_without_any_is_dropped(tmp_path):
    assert "generation" not in PARTED
    dataset = build_traces(tmp_path, [{"messages": [user("Hi."), reply("Hello.")]}, {"messages": [user("Anyone?")]}])
    assert taught(dataset) == ["Hello.<eos>"]
    assert dataset.manifest.reasons == {"malformed": 1}


def test_bos_from_both_the_template_and_the_tokenizer_stands_once(shop):
    shop.build(sound([1])).save_tokenizer(folder := shop.folder / "tokenizer")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.post_processor = processors.TemplateProcessing(single="<bos> $A", special_tokens=[("<bos>", 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    template = "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}<eos>{% endfor %}"
    ids = shop.build(sound([1]), tokenizer={"name": "tokenizer", "chat_template": template}).tokens("train")[:].tolist()
    assert (ids[0], ids.count(1)) == (1, 1)


def test_types_do_not_follow_the_first_rows(corpus, monkeypatch):
    monkeypatch.setattr("goldline.sources.readers.json_blocks.BLOCK_BYTES", 200)
    early = [{"id": n, "text": f"Number {n}.", "note": None} for n in range(50)]
    rows = corpus.build([*early, {"id": "007", "text": "2024-01-01", "note": "late"}]).rows("train").to_pylist()
    assert [(row["row_id"], row["note"]) for row in rows[-2:]] == [("49", None), ("007", "late")]
    assert rows[-1]["text"] == "2024-01-01"


def test_the_cache_follows_a_tokenizers_content_and_template_and_not_its_place(corpus, tmp_path):
    first = build_traces(tmp_path / "traces", [stumbling(1)])
    for name in ("here", "there"):
        first.save_tokenizer(tmp_path / name)

    def tokens(**tokenizer):
        dataset = build_traces(tmp_path / "traces", [stumbling(1)], tokenizer=tokenizer)
        return dataset.tokens("train")[:].tolist(), len([*tmp_path.glob("traces/store/.goldline-cache/tokenize/*")])

    ids, done = tokens(name=str(tmp_path / "here"))
    assert tokens(name=str(tmp_path / "there")) == (ids, done)
    assert tokens(name=str(tmp_path / "here"), chat_template=f"Hm.{PARTED}")[0] != ids


@pytest.mark.parametrize("form", ["json", "csv"])
def test_long_rows_come_in_batches_by_bytes(corpus, monkeypatch, form):
    monkeypatch.setattr(records, "BATCH_BYTES", 20_000)
    long = documents(range(12), 1500)
    lines = [json.dumps(long)] if form == "json" else ["id,text", *(",".join(one.values()) for one in long)]
    assert [len(batch.table) for batch in read_records(corpus.write(f"long.{form}", lines))] == [2] * 6
