"""Profile the part of a database that a gold's suite has rows for. Each table is read at most once."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

from goldline.gold.catalog import Catalog
from goldline.gold.sandbox import Sandbox
from goldline.gold.suites.engines import read_schema
from goldline.gold.suites.interface import Schema
from goldline.gold.suites.keys import Link, LinkFinder, guess_parents
from goldline.gold.suites.tables import TableProfile, profile_table

MAX_TABLES = 40
"""Rows are generated for the gold's tables, their parents, and the nearest other tables up to this number."""


@dataclass(frozen=True)
class Profile:
    """What generated data must share with a real database."""

    schema: Schema
    catalog: Catalog
    tables: dict[str, TableProfile]
    """The tables for which rows can be generated, by their declared names."""
    links: tuple[Link, ...]


class Profiler:
    """Makes the profiles of one database, and remembers what it has read. It keeps no connection.

    A database of up to `MAX_TABLES` tables has one profile. In a larger one, the profile has only the tables near
    those that a gold reads, so that the work for a gold doesn't grow with the database.
    """

    def __init__(self, sandbox: Sandbox) -> None:
        self.schema = read_schema(sandbox)
        self.catalog = sandbox.catalog
        self._stored = {stored.table.name: stored for stored in self.schema.list_stored_tables(sandbox)}
        self._tables: dict[str, TableProfile] = {}
        self._profiles: dict[frozenset[str], Profile] = {}
        self._link_finder = LinkFinder()

    def profile(self, sandbox: Sandbox, read: Iterable[str]) -> Profile:
        """Return the profile for a gold that reads these tables. It doesn't depend on the golds that came before."""
        chosen = frozenset(self._stored if len(self._stored) <= MAX_TABLES else self._find_nearest(read))
        if chosen not in self._profiles:
            names = [name for name in self._stored if name in chosen]
            for name in names:
                if name not in self._tables:
                    self._tables[name] = profile_table(sandbox, self._stored[name])
            tables = {name: self._tables[name] for name in names}
            links = self._link_finder.find_links(sandbox, tables)
            self._profiles[chosen] = Profile(self.schema, self.catalog, tables, tuple(links))
        return self._profiles[chosen]

    def _find_nearest(self, read: Iterable[str]) -> list[str]:
        """Return the tables in `read` and their ancestors, and then their nearest relatives, by keys and by names."""
        names = self._with_ancestors([name for name in read if name in self._stored], [])
        # The list grows during the loop, so that nearer tables come first.
        for name in names:
            for relative in self._relatives[name]:
                if len(names) >= MAX_TABLES:
                    return names
                names += self._with_ancestors([relative], names)
        return names

    def _with_ancestors(self, names: list[str], known: Collection[str]) -> list[str]:
        """Return these tables and all that their declared keys lead to, apart from those that are `known`."""
        found = [name for name in names if name not in known]
        for name in found:
            parents = dict.fromkeys(key.parent_table for key in self._stored[name].table.foreign_keys)
            found += [other for other in parents if other in self._stored and other not in known and other not in found]
        return found

    @cached_property
    def _relatives(self) -> dict[str, list[str]]:
        """Each table's likely parents, and then its children."""
        guessed = guess_parents([stored.table for stored in self._stored.values()])
        children = defaultdict(list)
        for name, stored in self._stored.items():
            for parent in [*(key.parent_table for key in stored.table.foreign_keys), *guessed[name]]:
                children[parent].append(name)
        return {name: [*guessed[name], *children[name]] for name in self._stored}
