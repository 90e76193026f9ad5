"""The address of a PostgreSQL server, which never holds a password."""

import json
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Self
from urllib.parse import quote, unquote

from goldline.errors import InputError

SERVER_VARIABLE = "GOLDLINE_POSTGRES"
"""The environment variable that names the server of a published dataset, if it isn't where the build found it."""

# `Path` turns the two slashes into one, and SQLAlchemy's addresses name a driver.
_SCHEME = re.compile(r"\s*postgres(?:ql)?(?:\+\w+)?://?", re.IGNORECASE)
_KEYWORD_FORM = re.compile(r"\s*(?:host|dbname|user|password|service|port)\s*=\s*\S+\s+\w+\s*=")
_PARTS = re.compile(r"(?P<server>(?:[^/?@]*@)?[^/?@]*)(?:/(?P<database>[^/?]*)/?)?(?:\?(?P<options>.*))?")
_PORT = re.compile(r"(?:\[[^\]]*\]|[^:]*)(?::[0-9]{1,5})?")
_PASSWORD = re.compile(r"^[^/?@]*:.*@|password\s*=", re.IGNORECASE | re.DOTALL)


def is_server_address(text: str) -> bool:
    """Return whether the text is meant for libpq. Its `host=... dbname=...` form counts, so that it gets an error."""
    return bool(_SCHEME.match(text) or _KEYWORD_FORM.match(text))


def _refuse_password(text: str) -> None:
    """Raise if an address has a password. The message doesn't repeat any of it."""
    scheme = _SCHEME.match(text)
    rest = text[scheme.end() :] if scheme else text
    # The @ of `?user=a@b` is not the one that ends a password.
    if _PASSWORD.search(re.sub(r"([?&]user=)[^&]*", r"\1", rest)) or "password=" in unquote(rest).lower():
        raise InputError(
            "The PostgreSQL address has a password, which would be stored with the dataset and in logs. Remove it, "
            "and put it in ~/.pgpass or in the environment variable PGPASSWORD."
        )


@dataclass(frozen=True)
class ServerAddress:
    """A libpq connection URI. Whatever it leaves out comes from libpq's environment variables and files."""

    server: str
    """The `USER@HOST:PORT` part."""
    database: str = ""
    options: str = ""
    """The query string, such as `sslmode=require`."""

    @classmethod
    def parse(cls, text: str) -> Self:
        _refuse_password(text)
        scheme = _SCHEME.match(text)
        parts = _PARTS.fullmatch(text[scheme.end() :].strip()) if scheme else None
        if not parts or not all(map(_PORT.fullmatch, parts["server"].rpartition("@")[2].split(","))):
            raise InputError("This is not a PostgreSQL address. Write it as postgresql://USER@HOST:PORT/DATABASE.")
        options = parts["options"].split("&") if parts["options"] else []
        named = [option.removeprefix("dbname=") for option in options if option.startswith("dbname=")]
        database = unquote(named[-1] if named else parts["database"] or "")
        return cls(parts["server"], database, "&".join(item for item in options if not item.startswith("dbname=")))

    @property
    def uri(self) -> str:
        return f"postgresql://{self.server}/{quote(self.database, safe='')}{'?' if self.options else ''}{self.options}"

    def describe(self) -> str:
        """Name the server and the database for a message."""
        return f"postgresql://{self.server.rpartition('@')[2]}/{self.database}"


@dataclass(frozen=True)
class ServerDatabase:
    """One database on a server. A dataset stores this as a JSON file, in place of a copy of the data."""

    SUFFIX: ClassVar[str] = ".json"

    address: ServerAddress
    fingerprint: str | None = None
    """A hash of the data that queries must see. If it is None, each query sees the data of its own moment."""

    @classmethod
    def read(cls, path: Path) -> Self:
        fields = json.loads(path.read_text(encoding="utf-8"))
        return cls(ServerAddress.parse(fields["address"]), fields["fingerprint"])

    def to_json(self) -> str:
        return json.dumps({"engine": "postgres", "address": self.address.uri, "fingerprint": self.fingerprint}) + "\n"

    def as_live(self) -> "ServerDatabase":
        """Return the database with its current data, on the server that the environment names if it names one."""
        if not (text := os.environ.get(SERVER_VARIABLE)):
            return ServerDatabase(self.address)
        try:
            address = ServerAddress.parse(text)
        except InputError as error:
            raise InputError(f"{SERVER_VARIABLE}: {error}") from None
        return ServerDatabase(replace(address, database=address.database or self.address.database))
