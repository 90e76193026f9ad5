"""Profile a database once, for the suites of all its questions."""

from dataclasses import dataclass

from goldline.gold.catalog import Catalog
from goldline.gold.sandbox import Sandbox
from goldline.gold.suites.engines import read_schema
from goldline.gold.suites.interface import Schema
from goldline.gold.suites.keys import Link, find_links
from goldline.gold.suites.tables import TableProfile, profile_table


@dataclass(frozen=True)
class Profile:
    """What generated data must share with a real database. It can be sent to a worker process."""

    schema: Schema
    catalog: Catalog
    tables: dict[str, TableProfile]
    """The tables for which rows can be generated, by their declared names."""
    links: tuple[Link, ...]


def profile_database(sandbox: Sandbox) -> Profile:
    """Profile a database. The work for each table and key is bounded, however many rows there are."""
    schema, catalog = read_schema(sandbox), sandbox.catalog
    tables = {stored.table.name: profile_table(sandbox, stored) for stored in schema.list_stored_tables(sandbox)}
    return Profile(schema, catalog, tables, tuple(find_links(sandbox, catalog, tables)))
