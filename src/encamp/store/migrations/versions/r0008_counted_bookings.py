"""An allocation may be one instance, which takes part of a host and may overlap with other instances."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    for name in ("vcpus", "memory_mb", "local_gb"):
        op.add_column("allocations", sa.Column(name, sa.BigInteger))
    if op.get_bind().dialect.name == "postgresql":
        op.execute("ALTER TABLE allocations DROP CONSTRAINT no_overlap")
        op.execute(
            "ALTER TABLE allocations ADD CONSTRAINT no_overlap EXCLUDE USING gist "
            "(host WITH =, int8range(starts, ends) WITH &&, "
            "(CASE WHEN vcpus IS NULL THEN booking || '/' || slot::text ELSE '' END) WITH <>)"
        )
        return
    for action in ("INSERT", "UPDATE"):
        op.execute(f"DROP TRIGGER no_overlap_on_{action.lower()}")
        op.execute(
            f"""CREATE TRIGGER no_overlap_on_{action.lower()} AFTER {action} ON allocations
    WHEN EXISTS (
        SELECT 1 FROM allocations
        WHERE host = NEW.host AND ends > NEW.starts AND starts < NEW.ends AND rowid != NEW.rowid
        AND (vcpus IS NULL OR NEW.vcpus IS NULL)
    )
    BEGIN SELECT RAISE(ABORT, 'the host is booked already'); END"""
        )
