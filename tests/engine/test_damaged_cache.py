"""A flipped bit anywhere in a store's cache never changes what a build gives."""

import os
import shutil

import goldline
from goldline.engine import cache
from goldline.schemas.manifest import fingerprint
from tests.shop import valid_questions


def flip_bit(path, position=None):
    """Flip a bit in place, by default in the middle, and keep the file's size and modification time."""
    status, content = path.stat(), bytearray(path.read_bytes())
    content[len(content) // 2 if position is None else position] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def find_files(folder, pattern="**/*"):
    """List the files that have any content, and only one name of each hard link."""
    files = {path.stat().st_ino: path for path in folder.glob(pattern) if path.is_file() and path.stat().st_size}
    assert files, f"{folder} has no {pattern}"
    return list(files.values())


def test_every_kind_of_damaged_entry_is_computed_again(shop, monkeypatch):
    # Every digest is recorded, as for large files. The record ignores the time of change, which a failing disk keeps.
    monkeypatch.setattr(cache, "_MIN_BYTES_TO_RECORD_DIGEST", 0)
    monkeypatch.setattr(cache, "_CLOCK_RESOLUTION_NANOSECONDS", 0)
    monkeypatch.setattr(
        cache.LocalCache,
        "_digest_record",
        lambda self, status, hasher: (
            self.root / "digests" / fingerprint([status.st_ino, status.st_mtime_ns, hasher.__name__])
        ),
    )
    shutil.make_archive(shop.folder / "packed", "zip", shop.databases)
    recipe = shop.recipe(valid_questions(range(5)), sql={"databases": "packed.zip"})
    version = goldline.build(recipe).version
    cache_folder = shop.dataset.parent / ".goldline-cache"

    def assert_rebuilds(keep_record=False):
        if not keep_record:  # Otherwise the build would find that nothing has changed, and read no work unit.
            shutil.rmtree(shop.dataset / "builds")
        dataset = goldline.build(recipe)
        assert (dataset.version, dataset.verify()) == (version, [])

    for pattern in ("*/*/*.arrow", "*/*/summary.json"):
        for path in find_files(cache_folder, pattern):
            flip_bit(path)
        assert_rebuilds()
    for path in find_files(cache_folder, "digests/*"):
        flip_bit(path, -5)
    for path in find_files(cache_folder, "*/*/index.json"):
        flip_bit(path, -5)
    assert_rebuilds()

    # Published files are hard links to cached ones, so this damages both. It includes the database's copy.
    for path in find_files(shop.dataset / "files"):
        flip_bit(path)
    assert_rebuilds(keep_record=True)

    (unpacked,) = find_files(cache_folder, "unpacked/*/shop.sqlite")
    flip_bit(unpacked, unpacked.read_bytes().index(b"Ada"))
    assert_rebuilds(keep_record=True)

    (record,) = find_files(shop.dataset / "builds")
    flip_bit(record, record.read_bytes().index(b'"shop"') + 1)
    assert_rebuilds(keep_record=True)
