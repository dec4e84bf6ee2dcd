"""The current schema. A change here needs a migration, and a test holds the two equal."""

import sqlalchemy as sa

REVISION = "0002"

metadata = sa.MetaData()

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
    sa.Column("number", sa.Integer, primary_key=True),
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

hosts = sa.Table(
    "hosts",
    metadata,
    sa.Column("name", sa.String, primary_key=True),
    sa.Column("properties", sa.JSON, nullable=False),
    sa.Column("quarantine", sa.Text),
)

bookings = sa.Table(
    "bookings",
    metadata,
    sa.Column("id", sa.String, primary_key=True),
    sa.Column("environment", sa.String, sa.ForeignKey("environments.id", ondelete="CASCADE")),
    sa.Column("name", sa.String, nullable=False),
    sa.Column("owner", sa.String, nullable=False),
    sa.Column("starts", sa.BigInteger, nullable=False),
    sa.Column("ends", sa.BigInteger, nullable=False),
    sa.Column("state", sa.String, nullable=False),
    sa.Column("ask", sa.JSON, nullable=False),
    sa.Column("degraded", sa.Text),
    sa.Index("bookings_by_environment", "environment"),
    sa.Index("bookings_by_owner", "owner"),
)

# One host in one booking. `ends` includes the cleaning gap.
allocations = sa.Table(
    "allocations",
    metadata,
    sa.Column("booking", sa.String, sa.ForeignKey("bookings.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("slot", sa.Integer, primary_key=True),
    sa.Column("host", sa.String, sa.ForeignKey("hosts.name"), nullable=False),
    sa.Column("starts", sa.BigInteger, nullable=False),
    sa.Column("ends", sa.BigInteger, nullable=False),
    sa.CheckConstraint("starts < ends", name="allocations_have_length"),
    sa.Index("allocations_by_host", "host", "ends", "starts"),
    sa.Index("allocations_by_start", "starts", "ends", "host"),
)

# A whole host that has been handed over, from before its key is granted until after it is cleaned.
tenancies = sa.Table(
    "tenancies",
    metadata,
    sa.Column("host", sa.String, sa.ForeignKey("hosts.name"), primary_key=True),
    sa.Column("token", sa.String, nullable=False),
    sa.Column("data", sa.JSON, nullable=False),
)

# The database itself refuses a double booking, whatever the code above it does.
NO_OVERLAP = [
    f"""CREATE TRIGGER no_overlap_on_{action.lower()} AFTER {action} ON allocations
    WHEN EXISTS (
        SELECT 1 FROM allocations
        WHERE host = NEW.host AND ends > NEW.starts AND starts < NEW.ends AND rowid != NEW.rowid
    )
    BEGIN SELECT RAISE(ABORT, 'the host is booked already'); END"""
    for action in ("INSERT", "UPDATE")
]

# Alembic's own table, described here so that reading the version needs no Alembic.
version = sa.Table("alembic_version", sa.MetaData(), sa.Column("version_num", sa.String(32), primary_key=True))
