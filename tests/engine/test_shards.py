"""A shard reads the same columns whether or not its files are compressed."""

import pyarrow as pa
import pytest

from goldline.engine.cache import LocalFile
from goldline.engine.shards import Segment, Shard, write_part, write_table
from tests.corpus import prose


def texts(count):
    return [prose(number, 80) for number in range(count)]


def make_shard(folder, parts, patch=None):
    files = []
    for number, columns in enumerate(parts):
        write_part(pa.table(columns), folder / f"{number}.arrow")
        files.append(LocalFile(folder / f"{number}.arrow", str(number)))
    patches = []
    if patch:
        write_table(pa.table(patch), folder / "patch.arrow")
        patches.append(LocalFile(folder / "patch.arrow", "patch"))
    row_count = len(parts[0]["text"])
    return Shard(
        source_number=0,
        segments=(Segment("rows.jsonl", 5, row_count),),
        row_count=row_count,
        size=0,
        work_share=1,
        line_offset=0,
        attachment_names=(),
        has_token_ids=False,
        parts=tuple(files),
        patches=tuple(patches),
    )


@pytest.mark.parametrize("count", [3, 5000])
def test_later_parts_and_patches_replace_earlier_values(tmp_path, count):
    original = texts(count)
    cleaned = [text.upper() for text in original]
    parts = [{"text": original, "size": list(range(count))}, {"split": ["train"] * count, "text": cleaned}, {}]
    shard = make_shard(tmp_path, parts, patch={"row": [1], "split": ["test"]})
    splits = ["train", "test"] + ["train"] * (count - 2)

    assert shard.read().to_pydict() == {"size": list(range(count)), "split": splits, "text": cleaned}
    assert shard.read(["split"]).to_pydict() == {"split": splits}
    assert shard.read(["text", "size"]).column_names == ["text", "size"]
    assert shard.read(["position"]).to_pydict() == {"position": list(range(5, 5 + count))}


def test_the_large_matching_keys_are_read_only_by_name(tmp_path):
    shard = make_shard(tmp_path, [{"text": ["a"]}, {"split": ["test"], "fingerprints": [[7]], "sketch": [b"x"]}])
    assert shard.read().column_names == ["split", "text"]
    assert shard.read(["fingerprints"]).to_pydict() == {"fingerprints": [[7]]}


def test_a_large_part_is_compressed_and_its_bytes_depend_only_on_its_values(tmp_path):
    values = texts(5000)
    table = pa.table({"text": values})
    sliced = pa.table({"text": pa.chunked_array([["before", *values[:7]], [*values[7:], "after"]])}).slice(1, 5000)
    write_part(table, tmp_path / "whole.arrow")
    write_part(sliced, tmp_path / "sliced.arrow")

    assert (tmp_path / "whole.arrow").stat().st_size < 0.7 * table.nbytes
    assert (tmp_path / "whole.arrow").read_bytes() == (tmp_path / "sliced.arrow").read_bytes()
