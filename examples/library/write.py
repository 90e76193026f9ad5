"""Generate the example's data: a lending library's database, and questions about it, some with deliberate errors.

    python examples/library/write.py

Every name and title is made up. The correct questions come from patterns.txt. Each block there has a difficulty and a
query on its first line, followed by ways to word the question. They are repetitive, so a tiny model learns them fast.
One query of each block is held out, so a test question needs values that the model has not seen in that pattern.
"""

import itertools
import json
import random
import sqlite3
import string
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

HERE = Path(__file__).parent
SEED = 7
TRAIN_PER_PATTERN, TEST_PER_PATTERN = 14, 2

Record = dict[str, str]

SCHEMA = """
CREATE TABLE authors (id INTEGER PRIMARY KEY, name TEXT, country TEXT);
CREATE TABLE books (
    id INTEGER PRIMARY KEY, title TEXT, author_id INTEGER REFERENCES authors (id),
    genre TEXT, year INTEGER, pages INTEGER, shelf TEXT
);
CREATE TABLE members (id INTEGER PRIMARY KEY, name TEXT, town TEXT, age INTEGER);
CREATE TABLE loans (
    book_id INTEGER REFERENCES books (id), member_id INTEGER REFERENCES members (id), days INTEGER
);
"""

AUTHORS = ["Orlen", "Vashti", "Quillon", "Marrec", "Tessaly", "Ibrin", "Halvec"]
MEMBERS = [
    *("Anwe", "Brisa", "Corvin", "Dalia", "Emrit", "Fenna", "Gorin", "Hesper", "Ilka", "Jorun"),
    *("Kesh", "Lumi", "Mirel", "Nadim", "Oriel", "Pelle", "Quenby", "Runa", "Sefa", "Tovi"),
]
TITLES = [
    first + second
    for second in ("water", "light", "fall", "song", "wind", "gate")
    for first in ("Salt", "Ember", "Moth", "Frost", "Thistle", "Copper", "Heron", "Ash")
]
GENRES = ["mystery", "poetry", "history", "travel", "science", "fantasy"]
TOWNS = ["Elmwick", "Farrow", "Oxmere", "Brindle", "Sallow"]
COUNTRIES = ["Chile", "Ghana", "India", "Norway", "Japan"]

# The values for the placeholders in patterns.txt.
VALUES = {
    "genre": GENRES,
    "town": TOWNS,
    "country": COUNTRIES,
    "author": AUTHORS,
    "member": MEMBERS[:7],
    "title": TITLES[::7],
    "year": ["1970", "1980", "1990", "2000", "2010"],
    "pages": ["100", "200", "300", "400", "500"],
    "age": ["20", "30", "40", "50", "60"],
    "count": ["2", "3", "4", "5", "6"],
}


def record(question: str, query: str, database: str = "library") -> Record:
    return {"question": question, "db_id": database, "query": query}


# Each comment names the audit check that the record below it fails.
TRAIN_FAULTS = [
    # error: the column is called pages.
    record("What is the length of the longest book?", "SELECT max(length) FROM books"),
    # error: both tables have an id.
    record(
        "Give the id of each book and its author's name.",
        "SELECT id, name FROM books JOIN authors ON author_id = authors.id",
    ),
    # empty: the library has no such books.
    record("List the cookery books.", "SELECT title FROM books WHERE genre = 'cookery'"),
    # empty, which literal-not-found explains: the town is stored with a capital.
    record("Who lives in oxmere?", "SELECT name FROM members WHERE town = 'oxmere'"),
    # null-answer: an average over no rows.
    record("How long are books from before 1900 on average?", "SELECT avg(pages) FROM books WHERE year < 1900"),
    # not-read-only: the query deletes rows.
    record("Forget the loans that ran over 30 days.", "DELETE FROM loans WHERE days > 30"),
    # missing-database: there is no database called archive.
    record("How many maps does the archive hold?", "SELECT count(*) FROM maps", database="archive"),
    # tie-at-limit: every genre has eight books.
    record("Which genre has the most books?", "SELECT genre FROM books GROUP BY genre ORDER BY count(*) DESC LIMIT 1"),
    # limit-without-order: any three would do.
    record("Name three of our members.", "SELECT name FROM members LIMIT 3"),
    # bare-column: a genre has many titles.
    record("Give a title and the book count for each genre.", "SELECT title, count(*) FROM books GROUP BY genre"),
    # conflicting-gold: one question, two readings.
    record("How big is the collection?", "SELECT count(*) FROM books"),
    record("How big is the collection?", "SELECT sum(pages) FROM books"),
    # literal-not-found: the poetry books are missed.
    record("How many books are poetry or travel?", "SELECT count(*) FROM books WHERE genre IN ('Poetry', 'travel')"),
    # text-as-number: shelves are stored as text, so '9' comes after '12'.
    record("What is the highest shelf number?", "SELECT max(shelf) FROM books"),
    # missing-zero-groups: the inner join leaves out the members who never borrowed.
    record(
        "Which members have had fewer than 5 loans?",
        "SELECT name FROM members JOIN loans ON member_id = id GROUP BY id HAVING count(*) < 5",
    ),
    # join-fanout: a member counts once per loan.
    record(
        "What is the average age of members who have borrowed a book?",
        "SELECT avg(age) FROM members JOIN loans ON member_id = members.id",
    ),
    # integer-division: the fraction is cut off.
    record("How many days does a loan last on average?", "SELECT sum(days) / count(*) FROM loans"),
    # invalid: the question is missing.
    {"db_id": "library", "query": "SELECT count(*) FROM authors"},
]

TEST_FAULTS = [
    # empty: any query that finds nothing would be marked right.
    record("Which members are over 100?", "SELECT name FROM members WHERE age > 100"),
    # error: the table is called authors.
    record("How many writers are there?", "SELECT count(*) FROM writers"),
    # tie-at-limit: every town has four members.
    record("Which town has the most members?", "SELECT town FROM members GROUP BY town ORDER BY count(*) DESC LIMIT 1"),
    # literal-not-found: the count is 0 only because of the capital.
    record("How many Mystery titles do we own?", "SELECT count(*) FROM books WHERE genre = 'Mystery'"),
]


def fill(database: sqlite3.Connection, rng: random.Random) -> None:
    """Create and fill the tables. Years, page counts and ages never repeat, so that correct queries have no ties."""
    years, pages = rng.sample(range(1960, 2025), len(TITLES)), rng.sample(range(60, 640), len(TITLES))
    ages = rng.sample(range(12, 85), len(MEMBERS))
    # The last books were never borrowed, and the last members never borrowed.
    pairs = list(itertools.product(range(1, len(TITLES) - 8), range(1, len(MEMBERS) - 1)))
    tables = {
        "authors": [(n + 1, name, COUNTRIES[n % len(COUNTRIES)]) for n, name in enumerate(AUTHORS)],
        "books": [
            (n + 1, title, rng.randint(1, len(AUTHORS)), GENRES[n % len(GENRES)], years[n], pages[n], n // 4 + 1)
            for n, title in enumerate(TITLES)
        ],
        "members": [(n + 1, name, TOWNS[n % len(TOWNS)], ages[n]) for n, name in enumerate(MEMBERS)],
        "loans": [(book, member, rng.randint(3, 42)) for book, member in rng.sample(pairs, 120)],
    }
    database.executescript(SCHEMA)
    for table, rows in tables.items():
        database.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)
    database.commit()


def questions_of(pattern: str, database: sqlite3.Connection) -> Iterator[Record]:
    """Yield each wording of a pattern with each choice of placeholder values for which the query finds something."""
    head, *wordings = pattern.splitlines()
    difficulty, template = head.split(": ", 1)
    blanks = [name for _, name, _, _ in string.Formatter().parse(template) if name]
    for values in itertools.product(*(VALUES[blank] for blank in blanks)):
        filling = dict(zip(blanks, values, strict=True))
        query = template.format(**filling)
        if database.execute(query).fetchall() not in ([], [(0,)]):
            for wording in wordings:
                yield record(wording.format(**filling), query) | {"difficulty": difficulty}


def write(name: str, records: list[Record], rng: random.Random) -> None:
    rng.shuffle(records)
    lines = [json.dumps({"id": f"{name}-{n:03}", **fields}) + "\n" for n, fields in enumerate(records)]
    (HERE / f"{name}.jsonl").write_text("".join(lines), encoding="utf-8", newline="\n")


def main() -> None:
    rng = random.Random(SEED)
    path = HERE / "databases" / "library.sqlite"
    path.parent.mkdir(exist_ok=True)
    path.unlink(missing_ok=True)
    train: list[Record] = []
    test: list[Record] = []
    with closing(sqlite3.connect(path)) as database:
        fill(database, rng)
        for pattern in (HERE / "patterns.txt").read_text(encoding="utf-8").split("\n\n"):
            questions = list(questions_of(pattern, database))
            rng.shuffle(questions)
            held_out = questions[0]["query"]
            test += [question for question in questions if question["query"] == held_out][:TEST_PER_PATTERN]
            train += [question for question in questions if question["query"] != held_out][:TRAIN_PER_PATTERN]

    duplicate = train[0]
    # Three test questions leak into train: one unchanged, one retyped, and one in other words.
    retyped = test[-1] | {"question": test[-1]["question"].upper().rstrip("?.")}
    reworded = test[2] | {"question": f"I have a question about the catalogue. {test[2]['question']}"}
    write("train", [*train, *TRAIN_FAULTS, duplicate, test[0], retyped, reworded], rng)
    write("test", [*test, *TEST_FAULTS], rng)


if __name__ == "__main__":
    main()
