"""The resource driver's operations, their outbox, and the objects that each resource holds."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "driver_operations",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("driver", sa.String, nullable=False),
        sa.Column("subject", sa.String, nullable=False),
        sa.Column("created", sa.Float, nullable=False),
        sa.Column("finished", sa.Float),
        sa.Column("request", sa.LargeBinary),
        sa.Column("result", sa.LargeBinary),
    )
    op.create_index("driver_operations_by_end", "driver_operations", ["finished"])
    op.create_table(
        "driver_outbox",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("created", sa.Float, nullable=False),
        sa.Column("message", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "driver_holdings",
        sa.Column("subject", sa.String, primary_key=True),
        sa.Column("objects", sa.JSON, nullable=False),
    )
