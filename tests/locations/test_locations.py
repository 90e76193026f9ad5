"""The `Location` interface, on disk and in a bucket."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from goldline import InputError
from goldline.errors import TransientError
from goldline.locations import bucket
from goldline.locations.addresses import parse_location
from goldline.locations.protocol import LockHeldError
from tests.processes import free_ports


def test_listings_span_pages_and_preserve_unusual_names(store, monkeypatch):
    monkeypatch.setattr(bucket, "PAGE_SIZE", 2)
    folder = parse_location(store)
    keys = [".hidden", "a b/é+[1]%20.txt", "a b/z", "c", "d/e/f", "g"]
    for key in keys:
        (folder / key).write(key)
    (folder.parent / f"{folder.name}-beside" / "other").write("")
    assert sorted(entry.key for entry in folder.list_files()) == sorted(keys)
    assert folder.list_names() == ["a b", "c", "d", "g"]
    assert (folder / keys[1]).read().text == keys[1]
    folder.remove([*keys[1:], "absent"])
    assert [entry.key for entry in folder.list_files()] == [".hidden"]
    assert (folder / "c").read() is None


def test_exactly_one_concurrent_compare_and_swap_succeeds(store):
    pointer = parse_location(store) / "latest.json"
    for attempt in range(3):
        expected = pointer.read()
        texts = [f"{attempt} {n}" for n in range(8)]
        succeeded = list(ThreadPoolExecutor(8).map(pointer.compare_and_swap, texts, [expected] * 8))
        assert sum(succeeded) == 1
        assert pointer.read().text == texts[succeeded.index(True)]


def test_a_multipart_upload_can_be_copied_and_downloaded_unchanged(s3, tmp_path):
    content = os.urandom(40 << 20)
    (tmp_path / "up").write_bytes(content)
    original = parse_location(s3.store) / "large"
    original.upload(tmp_path / "up")
    assert original.stat().tag.endswith('-3"')
    copied = original.parent / "copied"
    assert copied.copy_from(original)
    for location in (original, copied):
        assert location.download(tmp_path / "down")
        assert (tmp_path / "down").read_bytes() == content
        location.parent.remove([location.name])
    assert not (original.parent / "absent").download(tmp_path / "none")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["down", "up"]


def test_a_lock_is_exclusive_until_it_is_released(store):
    lock_file = parse_location(store) / "locks" / "build"
    with lock_file.lock():
        assert lock_file.parent.held_locks() == ["build"]
        with pytest.raises(LockHeldError), lock_file.lock():
            pass
    assert lock_file.parent.held_locks() == []
    with lock_file.lock() as renew:
        renew()


def test_an_expired_lease_is_taken_over_and_its_old_holder_cannot_renew_it(s3, monkeypatch):
    monkeypatch.setenv("GOLDLINE_LEASE_SECONDS", "3")
    lock_file = parse_location(s3.store) / "locks" / "build"
    with monkeypatch.context() as patch:  # Without its renewal thread, the holder is as good as suspended.
        patch.setattr(threading.Thread, "run", lambda self: None)
        first_holder = lock_file.lock()
        renew = first_holder.__enter__()
    start_time = time.time()
    with lock_file.lock():
        assert time.time() - start_time > 2
        with pytest.raises(LockHeldError, match="another has taken over"):
            renew()
        first_holder.__exit__(None, None, None)
        assert lock_file.parent.held_locks() == ["build"]


@pytest.mark.parametrize(
    ("address", "environment", "error", "message"),
    [
        ("s3://absent/x", {}, InputError, "has no such bucket"),
        ("s3://goldline/x", {"AWS_SECRET_ACCESS_KEY": "hunter2"}, InputError, "403 SignatureDoesNotMatch"),
        ("s3://goldline/x", {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, InputError, "No credentials"),
        ("s3://goldline/x", {"AWS_PROFILE": "absent"}, InputError, "could not be found"),
        ("s3://me:hunter2@goldline/x", {}, InputError, "with no keys"),
        ("s3://goldline/x?X-Amz-Signature=hunter2", {}, InputError, "with no keys"),
        ("s3://goldline/a/../x", {}, InputError, "a part of the path"),
        ("s3:/goldline/x", {}, InputError, "not a valid location"),
        ("", {}, InputError, "not a valid location"),
        ("gs://goldline/x", {}, InputError, "can't be at gs://"),
        ("s3://goldline/x", {"AWS_ENDPOINT_URL": None, "AWS_MAX_ATTEMPTS": "1"}, TransientError, "Run again later"),
    ],
)
def test_a_failure_says_what_to_do_and_quotes_no_secret(s3, monkeypatch, address, environment, error, message):
    for name, value in environment.items():
        # None means a local port on which nothing listens.
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_ports(1)[0]}" if value is None else value)
    with pytest.raises(error, match=message) as raised:
        parse_location(address).read()
    assert "hunter2" not in str(raised.value)
