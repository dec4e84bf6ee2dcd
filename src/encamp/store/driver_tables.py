"""What the resource driver keeps. A change here needs a migration."""

import sqlalchemy as sa

from encamp.store.schema import metadata

operations = sa.Table(
    "driver_operations",
    metadata,
    sa.Column("id", sa.String, primary_key=True),
    sa.Column("driver", sa.String, nullable=False),
    sa.Column("subject", sa.String, nullable=False),  # those with one subject run in turn
    sa.Column("created", sa.Float, nullable=False),
    sa.Column("finished", sa.Float),
    sa.Column("request", sa.LargeBinary),  # gone once there is a result, and its credentials with it
    sa.Column("result", sa.LargeBinary),
    sa.Index("driver_operations_by_end", "finished"),
)

outbox = sa.Table(
    "driver_outbox",
    metadata,
    sa.Column("id", sa.String, primary_key=True),
    sa.Column("created", sa.Float, nullable=False),
    sa.Column("message", sa.LargeBinary, nullable=False),
)

holdings = sa.Table(
    "driver_holdings",
    metadata,
    sa.Column("subject", sa.String, primary_key=True),
    sa.Column("objects", sa.JSON, nullable=False),
)
