"""Preparing new SQL questions for a trained model."""

from goldline.kinds.sql.kind import Sql
from tests.shop import make_database, question, valid_questions


def test_each_question_finds_its_database_in_any_of_the_folders(shop):
    dataset = shop.build(valid_questions(range(2)))
    branch = make_database(shop.folder / "more" / "branch.sqlite")
    path = shop.write("new.jsonl", [question("How many?"), question("And here?", db_id="branch")])
    prepared = Sql.prepare_prediction(dataset, path, [shop.databases, branch.parent])
    assert prepared["path"].to_pylist() == [str(shop.database), str(branch)]
