"""Gates and promote, in a folder and in a bucket."""

import json

import pytest

import goldline
from goldline import GateError
from goldline.progress import SILENT
from goldline.tasks.build import build_without_prefect
from goldline.tasks.plan import make_plan
from goldline.tasks.release import release_if_unchanged
from tests.corpus import documents
from tests.shop import called


def scheduled(recipe):
    plan = make_plan(recipe, scheduled=True)
    return release_if_unchanged(plan, SILENT) or build_without_prefect(plan, SILENT)


def test_a_scheduled_run_holds_a_version_whose_rows_fell_by_half_until_it_is_promoted(corpus, store):
    first = scheduled(corpus.recipe(documents(range(10)), store=store))
    recipe, name = corpus.recipe(documents(range(5)), store=store), f"{store}/corpus"
    for build in (scheduled, scheduled, goldline.build):
        with pytest.raises(GateError, match=r"(?s)kept rows fell from 10 to 5.*goldline promote") as held:
            build(recipe)
        assert goldline.open(name).version == first.version
    assert "held: rows_fall" in called("show", name)
    assert json.loads(called("promote", held.value.address, "--json"))["before"] == first.version
    assert scheduled(recipe).address == goldline.open(name).address == held.value.address
    assert json.loads(called("show", name, "--json"))["held"] == {}


BLANK = [{"id": f"b{n}", "text": " ", "n": n} for n in range(2)]


@pytest.mark.parametrize(
    ("records", "gates", "build", "failure"),
    [
        (documents(range(6)), {}, scheduled, None),
        (documents(range(2)), {}, goldline.build, None),
        (documents(range(2)), {"rows_fall": None}, scheduled, None),
        (documents(range(9)), {"rows_fall": 0.1}, goldline.build, "fell from 10 to 9"),
        (documents(range(10)) + BLANK[:1], {}, scheduled, None),
        (documents(range(10)) + BLANK, {}, scheduled, r"rose from 0.0% to 16.7%. `too-short` went from 0 to 2"),
        (documents(range(11)), {"min_rows": 12}, goldline.build, "train has 11 rows"),
        (documents(range(10)) + BLANK[:1], {"max_dropped": 0.05}, goldline.build, "9.1% of the records"),
    ],
)
def test_each_gate(corpus, records, gates, build, failure):
    first = corpus.build(documents(range(10)))
    if failure:
        with pytest.raises(GateError, match=failure):
            build(corpus.recipe(records, gates=gates))
        assert goldline.open(corpus.dataset).version == first.version
        gates = {"rows_fall": None, "dropped_rise": None}
    assert build(corpus.recipe(records, gates=gates)).version == goldline.open(corpus.dataset).version != first.version


def test_a_held_out_split_that_falls_fails_though_the_total_holds(corpus):
    scheduled(corpus.recipe(documents(range(60)), documents(range(100, 120))))
    with pytest.raises(GateError, match="test rows fell from 20 to 3"):
        scheduled(corpus.recipe(documents(range(60)), documents(range(100, 103))))


def test_a_rollback_outlasts_refreshes_until_the_sources_change(corpus, store):
    first = scheduled(corpus.recipe(documents(range(5)), store=store))
    second = scheduled(recipe := corpus.recipe(documents(range(6)), store=store))
    called("promote", first.address)
    scheduled(recipe)
    with pytest.warns(UserWarning, match="is not the latest version"):
        assert goldline.build(recipe).version == second.version
    assert goldline.open(f"{store}/corpus").version == first.version
    third = scheduled(corpus.recipe(documents(range(7)), store=store))
    assert goldline.open(f"{store}/corpus").version == third.version


def test_a_rollback_also_holds_a_later_version_that_failed_a_gate(corpus):
    first, _ = (scheduled(corpus.recipe(documents(range(count)))) for count in (3, 20))
    with pytest.raises(GateError):
        scheduled(recipe := corpus.recipe(documents(range(6))))
    called("promote", first.address)
    scheduled(recipe)
    assert goldline.open(corpus.dataset).version == first.version


def test_a_damaged_version_is_not_promoted(corpus):
    first, second = (corpus.build(documents(range(count))) for count in (5, 6))
    first.paths("ledger")[0].unlink()
    with pytest.raises(goldline.InputError, match="the file is missing"):
        called("promote", first.address)
    assert goldline.open(corpus.dataset).version == second.version
