"""The pool: hosts, bookings, their allocations, and the hosts that have been handed over."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def _window() -> list[sa.Column[int]]:
    return [sa.Column(name, sa.BigInteger, nullable=False) for name in ("starts", "ends")]


def upgrade() -> None:
    op.create_table(
        "hosts",
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("properties", sa.JSON, nullable=False),
        sa.Column("quarantine", sa.Text),
        sa.Column("created", sa.BigInteger),
        sa.Column("updated", sa.BigInteger),
    )
    op.create_table(
        "blazar_leases",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("owner", sa.String, nullable=False),
        sa.Column("data", sa.JSON, nullable=False),
    )
    op.create_table(
        "bookings",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("environment", sa.String, sa.ForeignKey("environments.id", ondelete="CASCADE")),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("owner", sa.String, nullable=False),
        *_window(),
        sa.Column("state", sa.String, nullable=False),
        sa.Column("ask", sa.JSON, nullable=False),
        sa.Column("degraded", sa.Text),
    )
    op.create_index("bookings_by_environment", "bookings", ["environment"])
    op.create_index("bookings_by_owner", "bookings", ["owner"])
    op.create_table(
        "allocations",
        sa.Column("booking", sa.String, sa.ForeignKey("bookings.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("slot", sa.Integer, primary_key=True),
        sa.Column("host", sa.String, sa.ForeignKey("hosts.name"), nullable=False),
        *_window(),
        sa.CheckConstraint("starts < ends", name="allocations_have_length"),
    )
    op.create_index("allocations_by_host", "allocations", ["host", "ends", "starts"])
    op.create_index("allocations_by_start", "allocations", ["starts", "ends", "host"])
    op.create_table(
        "tenancies",
        sa.Column("host", sa.String, sa.ForeignKey("hosts.name"), primary_key=True),
        sa.Column("token", sa.String, nullable=False),
        sa.Column("data", sa.JSON, nullable=False),
    )
    if op.get_bind().dialect.name == "postgresql":
        op.execute("CREATE EXTENSION IF NOT EXISTS btree_gist")
        op.execute(
            "ALTER TABLE allocations ADD CONSTRAINT no_overlap EXCLUDE USING gist "
            "(host WITH =, int8range(starts, ends) WITH &&)"
        )
        return
    for action in ("INSERT", "UPDATE"):
        op.execute(
            f"""CREATE TRIGGER no_overlap_on_{action.lower()} AFTER {action} ON allocations
    WHEN EXISTS (
        SELECT 1 FROM allocations
        WHERE host = NEW.host AND ends > NEW.starts AND starts < NEW.ends AND rowid != NEW.rowid
    )
    BEGIN SELECT RAISE(ABORT, 'the host is booked already'); END"""
        )
