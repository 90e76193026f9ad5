"""Link the entries of description files to tables and columns, and report those that match nothing."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path

from goldline.errors import InputError, format_count
from goldline.gold.catalog import Catalog, Table
from goldline.gold.prompting.descriptions import TABLE_ITSELF, Descriptions
from goldline.kinds.sql.describing.files import DescriptionFile
from goldline.kinds.sql.describing.reading import DESCRIPTION_KEYS, GLOSSARY_KEY, Entry, read_entries
from goldline.sources.readers.options import Warn

_MAX_NAMES_LISTED = 10
_IGNORED_KEYS = ("type", "data_type", "name")
"""What a mapping may say about a column besides its description."""


def match_descriptions(
    files: Sequence[DescriptionFile], catalogs: Mapping[str, Catalog], warn: Warn
) -> dict[str, Descriptions]:
    """Read the files, and return the descriptions of each database. Where two describe one thing, the later wins.

    `warn` is told of the descriptions that match nothing. It is an error if none of them matches.
    """
    described: dict[str, Descriptions] = {}
    problems = []
    for file in files:
        own_catalogs = {file.database: catalogs[file.database]} if file.database else catalogs
        entries = read_entries(file, warn)
        if unmatched := [entry for entry in entries if not _add_entry(entry, own_catalogs, described)]:
            problems.append(_describe_unmatched(file.path, unmatched, own_catalogs))
        elif not entries and file.table is None:
            problems.append(f'{file.path}: this has no descriptions. Write them as {{"TABLE": {{"COLUMN": "TEXT"}}}}.')
    if problems and not any(descriptions.tables for descriptions in described.values()):
        raise InputError(problems[0])
    for problem in problems:
        warn(problem)
    return {name: descriptions for name, descriptions in described.items() if descriptions != Descriptions()}


def _add_entry(entry: Entry, catalogs: Mapping[str, Catalog], described: dict[str, Descriptions]) -> bool:
    """Add an entry to each database that has what it names, and return whether any has.

    Names with dots, as in `orders.total`, are tried as they are and then in parts. The first may be a database's.
    """
    stripped = [name.strip() for name in entry.names]
    for names in (stripped, [part.strip('"`[] ') for name in stripped for part in name.split(".")]):
        if names and names[0] in catalogs:
            descriptions = described.setdefault(names[0], Descriptions())
            if _add_to_database(names[1:], entry.text, catalogs[names[0]], descriptions):
                return True
        matches = [
            _add_to_database(names, entry.text, catalog, described.setdefault(database, Descriptions()))
            for database, catalog in catalogs.items()
        ]
        if any(matches):
            return True
    return False


def _add_to_database(names: Sequence[str], text: str, catalog: Catalog, descriptions: Descriptions) -> bool:
    """Add a description if the names lead to the glossary, a table or a column, and return whether they do."""
    if list(names) == [GLOSSARY_KEY] and not catalog.find_table(GLOSSARY_KEY):
        descriptions.glossary = f"{descriptions.glossary}\n{text}".strip()
        return True
    for length in (1, 2):
        table = _find_table(names[:length], catalog) if len(names) >= length else None
        if table is None:
            continue
        rest = list(names[length:])
        column = table.find_column(rest[0]) if rest else None
        keys = rest[1:] if column else rest
        if not keys or (len(keys) == 1 and keys[0] in DESCRIPTION_KEYS):
            descriptions.add(table.name, column.name if column else TABLE_ITSELF, text)
            return True
        if column and keys[0] in _IGNORED_KEYS:
            return True
    return False


def _find_table(names: Sequence[str], catalog: Catalog) -> Table | None:
    """Find a table by its name, after any schema's. A schema may be left out if only one has such a table."""
    *schema, name = names
    if table := catalog.find_table(name, *schema):
        return table
    if schema or name.lower() not in catalog.bare_names:
        return None
    tables = [table for table in catalog.tables if table.bare_name.lower() == name.lower()]
    return tables[0] if len(tables) == 1 else None


def _describe_unmatched(path: Path, entries: Sequence[Entry], catalogs: Mapping[str, Catalog]) -> str:
    """List the first of the entries, each with the most similar column if there is one."""
    tables = [table for catalog in catalogs.values() for table in catalog.tables]
    known = {f"{table.name}.{column.name}".lower() for table in tables for column in table.columns}
    listed = []
    for entry in entries[:_MAX_NAMES_LISTED]:
        name = ".".join(entry.names)
        similar = get_close_matches(name.lower(), known, n=1, cutoff=0.85)
        listed.append(f'"{name}" (did you mean {similar[0]}?)' if similar else f'"{name}"')
    more = ", ..." if len(entries) > len(listed) else ""
    return (
        f"{path}: no table or column matches {format_count(len(entries), 'description')}: {', '.join(listed)}{more}. "
        "Correct the names, or remove them."
    )
