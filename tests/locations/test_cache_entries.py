"""A cache entry is either exactly what was stored, or missing."""

import pytest

from goldline.locations.cache_entries import decode_entry, encode_entry, is_intact_hub_file


def test_no_single_flipped_bit_and_no_other_key_gives_another_value():
    value = {"answer": [48, "é", None]}
    text = encode_entry("key", value).encode()
    assert (decode_entry("key", text), decode_entry("other", text)) == (value, None)
    for position in range(len(text)):
        for bit in range(8):
            damaged = bytearray(text)
            damaged[position] ^= 1 << bit
            assert decode_entry("key", bytes(damaged)) in (None, value)


@pytest.mark.parametrize(
    "blob_name",
    [
        "ce013625030ba8dba906f756967f9e9ca394464a",  # echo hello | git hash-object --stdin
        "5891b5b522d5df086d0ff0b110fbd9d21bb4fc7163af34d08286a2e846f6be03",  # echo hello | sha256sum
    ],
)
def test_a_file_in_the_hub_cache_is_checked_against_the_name_of_its_blob(tmp_path, blob_name):
    link = tmp_path / "tokenizer.json"
    link.symlink_to(blob_name)
    link.write_text("hello\n")
    assert is_intact_hub_file(link)
    link.write_text("hellm\n")
    assert not is_intact_hub_file(link)
