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


def test_listings_run_through_pages_and_odd_names_stay_as_they_are(store, monkeypatch):
    monkeypatch.setattr(bucket, "PAGE", 2)
    at, keys = parse_location(store), [".hidden", "a b/é+[1]%20.txt", "a b/z", "c", "d/e/f", "g"]
    for key in keys:
        (at / key).write(key)
    (at.parent / f"{at.name}-beside" / "other").write("")
    assert sorted(entry.key for entry in at.entries()) == sorted(keys)
    assert at.names() == ["a b", "c", "d", "g"]
    assert (at / keys[1]).read().text == keys[1]
    at.remove([*keys[1:], "absent"])
    assert [entry.key for entry in at.entries()] == [".hidden"]
    assert (at / "c").read() is None


def test_of_many_who_swap_at_once_one_succeeds(store):
    pointer = parse_location(store) / "latest.json"
    for round_ in range(3):
        was, texts = pointer.read(), [f"{round_} {n}" for n in range(8)]
        won = list(ThreadPoolExecutor(8).map(pointer.compare_and_swap, texts, [was] * 8))
        assert sum(won) == 1
        assert pointer.read().text == texts[won.index(True)]


def test_a_large_file_goes_in_parts_and_comes_back_the_same(s3, tmp_path):
    (tmp_path / "up").write_bytes(content := os.urandom(40 << 20))
    (at := parse_location(s3.store) / "large").upload(tmp_path / "up")
    assert at.entry().tag.endswith('-3"')
    copied = at.parent / "copied"
    assert copied.copy_of(at)
    for one in (at, copied):
        assert one.fetch(tmp_path / "down")
        assert (tmp_path / "down").read_bytes() == content
        one.parent.remove([one.name])
    assert not (at.parent / "absent").fetch(tmp_path / "none")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["down", "up"]


def test_a_claim_is_one_processs_until_it_ends(store):
    claim = parse_location(store) / "claims" / "one"
    with claim.lock():
        assert claim.parent.held_locks() == ["one"]
        with pytest.raises(LockHeldError), claim.lock():
            pass
    assert claim.parent.held_locks() == []
    with claim.lock() as renew:
        renew()


def test_a_silent_holders_claim_is_taken_over_and_it_learns_of_that(s3, monkeypatch):
    monkeypatch.setenv("GOLDLINE_LEASE_SECONDS", "3")
    claim = parse_location(s3.store) / "claims" / "one"
    with monkeypatch.context() as asleep:
        asleep.setattr(threading.Thread, "run", lambda self: None)
        renew = (first := claim.lock()).__enter__()
    began = time.time()
    with claim.lock():
        assert time.time() - began > 2
        with pytest.raises(LockHeldError, match="another has taken over"):
            renew()
        first.__exit__(None, None, None)
        assert claim.parent.held_locks() == ["one"]


@pytest.mark.parametrize(
    ("address", "environment", "error", "words"),
    [
        ("s3://absent/x", {}, InputError, "has no such bucket"),
        ("s3://goldline/x", {"AWS_SECRET_ACCESS_KEY": "hunter2"}, InputError, "403 SignatureDoesNotMatch"),
        ("s3://goldline/x", {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, InputError, "No credentials"),
        ("s3://goldline/x", {"AWS_PROFILE": "absent"}, InputError, "could not be found"),
        ("s3://me:hunter2@goldline/x", {}, InputError, "with no keys"),
        ("s3://goldline/x?X-Amz-Signature=hunter2", {}, InputError, "with no keys"),
        ("s3://goldline/a/../x", {}, InputError, "a part of the path"),
        ("s3:/goldline/x", {}, InputError, "names no place"),
        ("", {}, InputError, "names no place"),
        ("gs://goldline/x", {}, InputError, "can't be at gs://"),
        ("s3://goldline/x", {"AWS_ENDPOINT_URL": None, "AWS_MAX_ATTEMPTS": "1"}, TransientError, "Run again later"),
    ],
)
def test_a_failure_says_what_to_do_and_quotes_no_secret(s3, monkeypatch, address, environment, error, words):
    for name, value in environment.items():
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_ports(1)[0]}" if value is None else value)
    with pytest.raises(error, match=words) as raised:
        parse_location(address).read()
    assert "hunter2" not in str(raised.value)
