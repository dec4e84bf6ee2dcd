"""The PostgreSQL of testbed/postgres."""

import os
import secrets
import subprocess
from contextlib import contextmanager
from pathlib import Path

import psycopg

BEDS = Path(__file__).parents[3] / "testbed"


def bed(name, *words):
    subprocess.run([BEDS / name, *words], check=True, timeout=240)


def program(name):
    return Path(os.environ["TESTBED_POSTGRES_PROGRAMS"], name)


@contextmanager
def new_database():
    """The URL of an empty database."""
    server = os.environ.get("TESTBED_POSTGRES")
    assert server, "$TESTBED_POSTGRES is not set: run these with `make test-real`"
    name = f"t{secrets.token_hex(4)}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    try:
        yield f"{server.rpartition('/')[0]}/{name}"
    finally:
        with psycopg.connect(server, autocommit=True) as connection:
            ours = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s AND usename = user"
            connection.execute(ours, [name])
            connection.execute(f"DROP DATABASE {name}")
