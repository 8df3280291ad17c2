"""A real PostgreSQL. Import both fixtures: `postgres` is the server, `database` an empty database in it."""

import contextlib
import secrets
import signal
import tempfile
from pathlib import Path

import psycopg
import pytest

from support.servers import Server

USER, PASSWORD = "landfall", "landfall-test"


class Database:
    def __init__(self, port, name):
        self.port = port
        self.name = name
        self.url = f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{port}/{name}"

    def source(self, password=PASSWORD, driver="PostgreSQL Unicode"):
        """A member of "sources". Debian's settings for the driver leave a log in /tmp, unless told not to."""
        place = f"Server=127.0.0.1;Port={self.port};Database={self.name}"
        return {"type": "odbc", "connection": f"Driver={driver};{place};Uid={USER};Pwd={password};CommLog=0"}

    def run(self, sql, parameters=None):
        """Returns the rows, if there are any."""
        with psycopg.connect(self.url, autocommit=True, options="-c timezone=UTC") as connection:
            cursor = connection.execute(sql, parameters)
            return cursor.fetchall() if cursor.description else None


class Postgres(Server):
    def __init__(self, folder):
        super().__init__("postgres", folder, Postgres.takes_queries)

    def takes_queries(self):
        try:
            return Database(self.port, "postgres").run("SELECT 1")
        except psycopg.OperationalError:
            return False

    def new_database(self):
        name = f"test_{secrets.token_hex(4)}"
        Database(self.port, "postgres").run(f"CREATE DATABASE {name}")
        return Database(self.port, name)

    def stop(self, how=signal.SIGINT):
        """SIGINT ends the open sessions, where SIGTERM would wait for them."""
        super().stop(how)


@contextlib.contextmanager
def running_postgres():
    # Not under pytest's own folder, which is closed to the user that the server runs as.
    with tempfile.TemporaryDirectory(prefix="landfall-postgres-") as folder:
        Path(folder).chmod(0o755)
        with Postgres(Path(folder)) as server:
            yield server


@pytest.fixture(scope="module")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture
def database(postgres):
    return postgres.new_database()


@pytest.fixture
def pooled(database):
    """The same database, reached through PgBouncer."""
    with tempfile.TemporaryDirectory(prefix="landfall-pgbouncer-") as folder:
        Path(folder).chmod(0o755)
        pooler = Server("pgbouncer", Path(folder), Postgres.takes_queries)
        pooler.ports.append(database.port)
        with pooler:
            yield Database(pooler.port, database.name)
