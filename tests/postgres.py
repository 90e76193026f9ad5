"""A real PostgreSQL server on the loopback interface, with a role that can only SELECT."""

import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg

_GRANT_SELECT = """
    DO $$ DECLARE name text; BEGIN
        FOR name IN SELECT nspname FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema|private)' LOOP
            EXECUTE format('GRANT USAGE ON SCHEMA %1$I TO reader; GRANT SELECT ON ALL TABLES IN SCHEMA %1$I TO reader',
                name);
        END LOOP;
    END $$
"""
_ACCESS_RULES = "host all guarded 127.0.0.1/32 scram-sha-256\nhost all all 127.0.0.1/32 trust\n"


def find_programs():
    """Return the folder of PostgreSQL's programs, or None. Debian keeps it off the PATH."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


class PostgresServer:
    """Its roles are the superuser `postgres`, `reader`, and `guarded`, a reader who needs `PASSWORD`."""

    PASSWORD = "made-up-4f7a1c"

    def __init__(self, programs):
        self.programs = programs
        self._numbers = itertools.count()

    def __enter__(self):
        # PostgreSQL refuses to run as root, and no other user can enter pytest's temporary folder.
        self._folder = Path(tempfile.mkdtemp(prefix="goldline-postgres-"))
        as_user = {"cwd": self._folder}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
            as_user |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        initdb = [self.programs / "initdb", "-D", "data", "-U", "postgres", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run(initdb, check=True, capture_output=True, **as_user)
        (self._folder / "data" / "pg_hba.conf").write_text(_ACCESS_RULES)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        settings = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": ""}
        settings |= {"fsync": "off", "autovacuum": "off", "timezone": "UTC", "shared_buffers": "32MB"}
        command = [self.programs / "postgres", "-D", "data", *(f"--{key}={value}" for key, value in settings.items())]
        with (self._folder / "log").open("w") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, **as_user)
        try:
            self._create_roles()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()
        shutil.rmtree(self._folder)

    def address(self, database="", user="reader"):
        return f"postgresql://{user}@127.0.0.1:{self.port}/{database}"

    def create(self, script, name=None):
        """Make a database from a script, and return its address for `reader`, who can't see the schema `private`."""
        name = name or f"test_{next(self._numbers)}"
        self.execute(self.address("postgres"), f'CREATE DATABASE "{name}"')
        self.execute(self.address(name), f'{script};\n{_GRANT_SELECT}; REVOKE TEMP ON DATABASE "{name}" FROM PUBLIC')
        return self.address(name)

    def connect(self, address):
        """Connect to a database as the superuser."""
        return psycopg.connect(address, user="postgres", autocommit=True)

    def execute(self, address, sql):
        """Run statements as the superuser, and return the rows of the first."""
        with self.connect(address) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def psql(self, address, script):
        """Run a script in psql, as a user runs a proof, and return what it prints."""
        command = [self.programs / "psql", "-XqAt", "-v", "ON_ERROR_STOP=1", address]
        return subprocess.run(command, input=script, capture_output=True, text=True, check=True).stdout

    def _create_roles(self):
        roles = f"CREATE ROLE reader LOGIN; CREATE ROLE guarded LOGIN PASSWORD '{self.PASSWORD}' IN ROLE reader"
        deadline = time.monotonic() + 60
        while True:
            try:
                return self.execute(self.address("postgres"), roles)
            except psycopg.OperationalError:
                if self._process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError((self._folder / "log").read_text()) from None
                time.sleep(0.05)
