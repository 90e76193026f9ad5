"""Quality gates, `goldline promote` and rollbacks, with stores in a folder and in a bucket."""

import json

import pytest

import goldline
from goldline import GateError
from goldline.progress import SILENT
from goldline.tasks.build import build_without_prefect
from goldline.tasks.plan import make_plan
from goldline.tasks.release import release_if_unchanged
from tests.corpus import documents
from tests.shop import invoke_cli


def build_scheduled(recipe):
    """Build a recipe as a scheduled run does, with the default gates on, and return the dataset."""
    plan = make_plan(recipe, scheduled=True)
    return release_if_unchanged(plan, SILENT) or build_without_prefect(plan, SILENT)


def test_a_scheduled_run_holds_a_version_whose_rows_fell_by_half_until_it_is_promoted(corpus, store):
    first = build_scheduled(corpus.recipe(documents(range(10)), store=store))
    recipe = corpus.recipe(documents(range(5)), store=store)
    address = f"{store}/corpus"
    for build in (build_scheduled, build_scheduled, goldline.build):
        with pytest.raises(GateError, match=r"(?s)kept rows fell from 10 to 5.*goldline promote") as held:
            build(recipe)
        assert goldline.open(address).version == first.version
    assert "held: rows_fall" in invoke_cli("show", address)
    assert json.loads(invoke_cli("promote", held.value.address, "--json"))["before"] == first.version
    assert build_scheduled(recipe).address == goldline.open(address).address == held.value.address
    assert json.loads(invoke_cli("show", address, "--json"))["held"] == {}


BLANK_RECORDS = [{"id": f"b{n}", "text": " ", "n": n} for n in range(2)]


@pytest.mark.parametrize(
    ("records", "gates", "build", "failure"),
    [
        (documents(range(6)), {}, build_scheduled, None),
        (documents(range(2)), {}, goldline.build, None),
        (documents(range(2)), {"rows_fall": None}, build_scheduled, None),
        (documents(range(9)), {"rows_fall": 0.1}, goldline.build, "fell from 10 to 9"),
        (documents(range(10)) + BLANK_RECORDS[:1], {}, build_scheduled, None),
        (
            documents(range(10)) + BLANK_RECORDS,
            {},
            build_scheduled,
            r"rose from 0.0% to 16.7%. `too-short` went from 0 to 2",
        ),
        (documents(range(11)), {"min_rows": 12}, goldline.build, "train has 11 rows"),
        (documents(range(10)) + BLANK_RECORDS[:1], {"max_dropped": 0.05}, goldline.build, "9.1% of the records"),
    ],
)
def test_a_version_becomes_the_latest_only_if_it_passes_its_gates(corpus, records, gates, build, failure):
    first = corpus.build(documents(range(10)))
    if failure:
        with pytest.raises(GateError, match=failure):
            build(corpus.recipe(records, gates=gates))
        assert goldline.open(corpus.dataset).version == first.version
        gates = {"rows_fall": None, "dropped_rise": None}
    assert build(corpus.recipe(records, gates=gates)).version == goldline.open(corpus.dataset).version != first.version


def test_a_shrinking_held_out_split_fails_the_gate_even_if_the_total_passes(corpus):
    build_scheduled(corpus.recipe(documents(range(60)), documents(range(100, 120))))
    with pytest.raises(GateError, match="test rows fell from 20 to 3"):
        build_scheduled(corpus.recipe(documents(range(60)), documents(range(100, 103))))


def test_a_rollback_survives_refreshes_until_the_sources_change(corpus, store):
    first = build_scheduled(corpus.recipe(documents(range(5)), store=store))
    recipe = corpus.recipe(documents(range(6)), store=store)
    second = build_scheduled(recipe)
    invoke_cli("promote", first.address)
    build_scheduled(recipe)
    with pytest.warns(UserWarning, match="is not the latest version"):
        assert goldline.build(recipe).version == second.version
    assert goldline.open(f"{store}/corpus").version == first.version
    third = build_scheduled(corpus.recipe(documents(range(7)), store=store))
    assert goldline.open(f"{store}/corpus").version == third.version


def test_a_rollback_also_holds_a_later_version_that_failed_a_gate(corpus):
    first, _ = (build_scheduled(corpus.recipe(documents(range(count)))) for count in (3, 20))
    recipe = corpus.recipe(documents(range(6)))
    with pytest.raises(GateError):
        build_scheduled(recipe)
    invoke_cli("promote", first.address)
    build_scheduled(recipe)
    assert goldline.open(corpus.dataset).version == first.version


def test_a_damaged_version_is_not_promoted(corpus):
    first, second = (corpus.build(documents(range(count))) for count in (5, 6))
    first.paths("ledger")[0].unlink()
    with pytest.raises(goldline.InputError, match="the file is missing"):
        invoke_cli("promote", first.address)
    assert goldline.open(corpus.dataset).version == second.version
