"""The `audit` command."""

import json

import pytest
from typer.main import get_command
from typer.testing import CliRunner

import goldline
from goldline import InputError
from goldline.cli import app
from tests.shop import invoke_cli, make_database, question, run_cli, valid_questions

RECORDS = [
    *valid_questions([1]),
    question("Oldest?", "SELECT name FROM oldest"),
    '{"question": "cut',
    question("Most points?", "SELECT max(points) FROM customers"),
    question("Outside?", db_id="../shop"),
]


def test_json_has_one_line_for_each_record_regardless_of_workers_and_caching(shop):
    path = shop.write("q.jsonl", [*RECORDS, *valid_questions(range(2, 60))])
    flag_sets = (["--workers", 1, "--no-cache"], ["--workers", 2], [])
    first, *others = (run_cli("audit", path, "--databases", shop.databases, "--json", *flags) for flags in flag_sets)
    assert [(other.returncode, other.stdout, other.stderr) for other in others] == [(0, first.stdout, "")] * 2
    lines = list(map(json.loads, first.stdout.splitlines()))
    assert [line["position"] for line in lines] == list(range(63))
    assert [line["verdict"] for line in lines[:5]] == ["ok", "undetermined", "unusable", "suspect", "unusable"]
    assert lines[1]["findings"][0].keys() >= {"check", "detail", "proof"}


def test_a_cached_verdict_is_used_until_the_database_changes(shop, monkeypatch):
    arguments = ["audit", str(shop.write("q.jsonl", RECORDS)), "--databases", str(shop.databases), "--workers", "1"]
    first = CliRunner().invoke(app, arguments)
    monkeypatch.setattr("goldline.gold.audit.examine", lambda *_: pytest.fail("examined again"))
    assert CliRunner().invoke(app, arguments).stdout == first.stdout
    shop.database.write_bytes(shop.database.read_bytes().replace(b"Eli", b"Ely"))
    with pytest.raises(pytest.fail.Exception):
        CliRunner().invoke(app, arguments)


def test_fail_on_sets_the_exit_status_and_out_keeps_the_passing_questions(shop):
    path, out = shop.write("q.jsonl", RECORDS), shop.folder / "clean.jsonl"
    result = run_cli("audit", path, "--databases", shop.databases, "--fail-on", "undetermined", "--out", out)
    assert result.returncode == 1
    assert "5 questions: 1 ok, 1 suspect, 1 undetermined, 2 unusable" in result.stdout
    assert list(map(json.loads, out.read_text().splitlines())) == [RECORDS[0], RECORDS[3]]
    assert run_cli("audit", out, "--databases", shop.databases, "--fail-on", "undetermined").returncode == 0
    assert run_cli("audit", out, "--databases", shop.databases, "--fail-on", "suspect").returncode == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--databases", "absent"], "does not exist"),
        (["--databases", "databases", "--fail-on", "unusabel"], 'Did you mean "unusable"'),
        (["--databases", "databases", "--drop", "empty,suspcet"], 'Did you mean "suspect"'),
        (["--databases", "databases", "--column", "gold_sql"], "FIELD=COLUMN"),
        (["--databases", "databases", "--column", "goldsql=query"], 'Did you mean "gold_sql"'),
        (["--databases", "databases", "--report", "q.jsonl"], "the file being read"),
        (["--databases", "databases", "--out", "databases/shop.sqlite"], "this is a database"),
    ],
)
def test_a_bad_argument_exits_with_status_2(shop, flags, message):
    result = run_cli("audit", shop.write("q.jsonl", RECORDS), *flags, cwd=shop.folder)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def test_several_folders_of_databases_are_all_used(shop):
    more = make_database(shop.folder / "more" / "branch.sqlite").parent
    unused = make_database(shop.folder / "unused" / "other.sqlite").parent
    path = shop.write("q.jsonl", [question("How many?"), question("And here?", db_id="branch")])
    flags = [word for folder in (shop.databases, more, unused) for word in ("--databases", folder)]
    assert invoke_cli("audit", path, *flags).startswith("2 questions: 2 ok")
    with pytest.raises(InputError, match=r"unused has none of the databases that the questions name \(branch\)"):
        goldline.audit(path, [shop.databases, unused])
    make_database(more / "shop.sqlite", "CREATE TABLE orders (id)")
    with pytest.raises(InputError, match="are both the database shop, and differ"):
        goldline.audit(path, [shop.databases, more])


def test_every_option_that_takes_one_value_warns_of_a_second():
    options = [
        (name, parameter.opts[0])
        for name, command in get_command(app).commands.items()
        for parameter in command.params
        if parameter.param_type_name == "option" and not parameter.multiple and not parameter.is_flag
    ]
    assert {("audit", "--out"), ("build", "--store")} <= set(options)
    for name, flag in options:
        result = CliRunner().invoke(app, [name, flag, "1", f"{flag}=2", "--help"])
        assert f"Warning: {flag} is given 2 times" in result.stderr


def test_a_script_can_override_an_option_by_appending_it(shop):
    records = shop.write("questions.jsonl", valid_questions([1]))
    first, last = shop.folder / "first", shop.folder / "last"
    result = run_cli("audit", records, "--databases", shop.databases, "--out", first, "--out", last, "--json")
    assert (result.returncode, first.exists(), last.exists()) == (0, False, True)
    assert json.loads(result.stdout)
    assert "Warning: --out is given 2 times. Only its last value is used." in result.stderr


def test_a_field_cannot_be_given_two_columns():
    with pytest.raises(InputError, match="gives the field id twice"):
        invoke_cli("audit", "q.jsonl", "--databases", ".", "--column", "id=a", "--column", "id=b")
