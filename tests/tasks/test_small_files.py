"""Many small files share shards, and give the dataset that they would with a shard each."""

import json

import pytest

import goldline
from goldline.errors import InputError
from goldline.kinds.text.kind import Text
from goldline.tasks.validate import planning
from goldline.tasks.validate.chunks import ValidateChunks
from tests.corpus import documents, prose


@pytest.fixture
def files_read(monkeypatch):
    """Record the names of the files that each unit reads. Units that are found in the cache are left out."""
    monkeypatch.setattr(planning, "MAX_FILES_IN_GROUP", 16)
    groups, run = [], ValidateChunks.run

    def recording_run(self, folder):
        groups.append([chunk.file.name for chunk in self.chunks])
        run(self, folder)

    monkeypatch.setattr(ValidateChunks, "run", recording_run)
    return groups


def write_files(corpus, count):
    """Write files of three records each, and return their folder."""
    folder = corpus.folder / "parts"
    folder.mkdir()
    for number in range(count):
        records = documents(range(3 * number, 3 * number + 3))
        (folder / f"{number:03}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return folder


def test_grouped_files_give_the_same_version_as_separate_ones(corpus, files_read, monkeypatch):
    folder = write_files(corpus, 30)
    (folder / "004.jsonl").write_text("")
    (folder / "007.jsonl").write_text(f'{{"id": "a", "text": "{prose(900)}", "year": 2020}}\nnot JSON\n')
    (folder / "008.jsonl").write_text(f'{{"id": "a", "text": "{prose(901)}"}}\n{{"id": "a", "text": "{prose(900)}"}}\n')
    (folder / "009.csv").write_text(f'text,year\n"{prose(902)}",2020.5\n')
    recipe = corpus.recipe(sources=["parts"], split={"validation": 0.2, "test": 0.2})
    monkeypatch.setattr(Text, "shard_rows", 8)  # Shards then end in the middle of files.

    grouped = goldline.build(recipe, store=corpus.folder / "grouped", workers=1)
    assert 1 < len(files_read) <= 4
    monkeypatch.setattr(planning, "MIN_FILES_TO_GROUP", 1000)
    separate = goldline.build(recipe, store=corpus.folder / "separate", workers=1)

    assert len(files_read) > 31
    assert grouped.ledger() == separate.ledger()
    assert (grouped.version, grouped.warnings) == (separate.version, separate.warnings)
    (broken,) = grouped.ledger().filter(grouped.ledger()["reason"].to_numpy() == "invalid").to_pylist()
    assert (broken["source"], broken["position"], broken["detail"][:6]) == ("007.jsonl", 1, "line 2")


def test_a_new_file_makes_only_its_neighbours_be_read_again(corpus, files_read):
    folder = write_files(corpus, 100)
    recipe = corpus.recipe(sources=["parts"])
    goldline.build(recipe, workers=1)
    files_read.clear()

    (folder / "050b.jsonl").write_text(json.dumps({"text": prose(900)}))
    refreshed = goldline.build(recipe, retrain_tokenizer=True)

    assert 1 <= len(files_read) <= 2
    assert refreshed.version == goldline.build(recipe, store=corpus.folder / "fresh", workers=1).version


def test_a_misread_file_among_many_stops_the_build_by_name(corpus, files_read):
    folder = write_files(corpus, 20)
    (folder / "003.jsonl").write_text('{"text": "fine"}\nnot JSON\n')
    (folder / "005.jsonl").write_text('{"text": "fine"}\n' + '{"text": null}\n' * 11)

    with pytest.raises(InputError, match=r"005.jsonl has 11 invalid records in 12.*\n  position 1: "):
        goldline.build(corpus.recipe(sources=["parts"]), workers=1)
