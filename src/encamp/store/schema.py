"""What all tables share. A module named `*_tables.py` in this package adds its tables by using `metadata`."""

import importlib
from pathlib import Path

import sqlalchemy as sa

_PACKAGE = Path(__file__).parent
MIGRATIONS = _PACKAGE / "migrations"
REVISION = max(path.name[1:5] for path in (MIGRATIONS / "versions").glob("r[0-9][0-9][0-9][0-9]_*.py"))

metadata = sa.MetaData()


def every_table() -> sa.MetaData:
    """The whole schema. Most commands use only part of it, and do not load the rest."""
    for path in sorted(_PACKAGE.glob("*tables.py")):
        importlib.import_module(f"encamp.store.{path.stem}")
    return metadata
