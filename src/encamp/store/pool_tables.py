"""The pool: hosts, bookings, and the hosts that have been handed over."""

import sqlalchemy as sa

from encamp.store.schema import metadata

hosts = sa.Table(
    "hosts",
    metadata,
    sa.Column("name", sa.String, primary_key=True),
    sa.Column("properties", sa.JSON, nullable=False),
    sa.Column("quarantine", sa.Text),
    sa.Column("created", sa.BigInteger),
    sa.Column("updated", sa.BigInteger),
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

# One host in one booking, or with its three sizes one instance on a host. `ends` includes the cleaning gap.
allocations = sa.Table(
    "allocations",
    metadata,
    sa.Column("booking", sa.String, sa.ForeignKey("bookings.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("slot", sa.Integer, primary_key=True),
    sa.Column("host", sa.String, sa.ForeignKey("hosts.name"), nullable=False),
    sa.Column("starts", sa.BigInteger, nullable=False),
    sa.Column("ends", sa.BigInteger, nullable=False),
    sa.Column("vcpus", sa.BigInteger),
    sa.Column("memory_mb", sa.BigInteger),
    sa.Column("local_gb", sa.BigInteger),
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

# What Blazar's API says of a lease beyond its bookings, which it outlives.
blazar_leases = sa.Table(
    "blazar_leases",
    metadata,
    sa.Column("id", sa.String, primary_key=True),
    sa.Column("owner", sa.String, nullable=False),
    sa.Column("data", sa.JSON, nullable=False),
)
