"""The verdict cache never returns anything but what was put into it."""

import random

from goldline.gold.cache import VerdictCache
from goldline.gold.examine import Examination
from goldline.gold.sandbox import Limits

ENTRIES = {f"SELECT {number}": Examination((), answer=f"[[{number}]]") for number in (48, 49)}


def test_a_flipped_bit_is_a_miss_and_the_entry_can_be_stored_again(tmp_path):
    cache = VerdictCache(tmp_path, "digest", Limits())
    cache.put(ENTRIES)
    (path,) = tmp_path.iterdir()
    intact = path.read_bytes()
    generator = random.Random(0)
    positions = generator.sample([position for position, byte in enumerate(intact) if byte], 100)
    misses = 0
    for position in [intact.index(b"[[48]]") + 3, *positions]:
        damaged = bytearray(intact)
        damaged[position] ^= 1
        path.write_bytes(damaged)
        found = cache.get(ENTRIES)
        assert found.items() <= ENTRIES.items()
        if found != ENTRIES:
            misses += 1
            cache.put(ENTRIES)
            cache.put(ENTRIES)  # The first attempt may only discover the damage.
            assert cache.get(ENTRIES) == ENTRIES
    assert misses > 50
