"""Environments and what belongs to them. A change here needs a migration, and a test holds the two equal."""

import sqlalchemy as sa

from encamp.store.pool_tables import allocations as allocations
from encamp.store.pool_tables import bookings as bookings
from encamp.store.pool_tables import hosts as hosts
from encamp.store.pool_tables import tenancies as tenancies
from encamp.store.schema import metadata as metadata

settings = sa.Table(
    "settings", metadata, sa.Column("name", sa.String, primary_key=True), sa.Column("value", sa.String, nullable=False)
)

environments = sa.Table(
    "environments",
    metadata,
    sa.Column("id", sa.String, primary_key=True),
    sa.Column("owner", sa.String, nullable=False),
    sa.Column("name", sa.String, nullable=False),
    sa.Column("status", sa.String, nullable=False),
    sa.Column("expires", sa.Float),
    sa.Column("epoch", sa.Integer, nullable=False),
    sa.Column("data", sa.JSON, nullable=False),
    sa.UniqueConstraint("owner", "name", name="one_name_per_owner"),
)


def _environment(*, primary_key: bool) -> sa.Column[str]:
    owner = sa.ForeignKey("environments.id", ondelete="CASCADE")
    return sa.Column("environment", sa.String, owner, primary_key=primary_key, nullable=False)


resources = sa.Table(
    "resources",
    metadata,
    _environment(primary_key=True),
    sa.Column("key", sa.String, primary_key=True),
    sa.Column("data", sa.JSON, nullable=False),
)

events = sa.Table(
    "events",
    metadata,
    sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    _environment(primary_key=False),
    sa.Column("time", sa.Float, nullable=False),
    sa.Column("resource", sa.String, nullable=False),
    sa.Column("status", sa.String, nullable=False),
    sa.Column("message", sa.Text, nullable=False),
    sa.Column("level", sa.String, nullable=False),
    sa.Index("events_by_environment", "environment", "number"),
)

files = sa.Table(
    "files",
    metadata,
    _environment(primary_key=True),
    sa.Column("digest", sa.String, primary_key=True),
    sa.Column("content", sa.LargeBinary, nullable=False),
)

# What each step printed in the last command that ran it, and what an abort has kept of a machine.
logs = sa.Table(
    "logs",
    metadata,
    _environment(primary_key=True),
    sa.Column("step", sa.String, primary_key=True),
    sa.Column("updated", sa.Float, nullable=False),
    sa.Column("content", sa.LargeBinary, nullable=False),
)

# Only an index, for finding what is shared with somebody. The environment's own record decides.
shares = sa.Table(
    "shares", metadata, _environment(primary_key=True), sa.Column("colleague", sa.String, primary_key=True)
)

# PostgreSQL alone has it: on one machine, the kernel keeps the locks.
locks = sa.Table(
    "locks",
    sa.MetaData(),
    sa.Column("name", sa.String, primary_key=True),
    sa.Column("process", sa.String, nullable=False),
    sa.Column("holder", sa.String, nullable=False),
    sa.Column("expires", sa.DateTime(timezone=True), nullable=False),
)

# Alembic's own table, described here so that reading the version needs no Alembic.
version = sa.Table("alembic_version", sa.MetaData(), sa.Column("version_num", sa.String(32), primary_key=True))
