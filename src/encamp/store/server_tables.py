"""What a server keeps beside environments."""

import sqlalchemy as sa

from encamp.store.schema import metadata

tokens = sa.Table(
    "tokens",
    metadata,
    sa.Column("id", sa.String, primary_key=True),
    sa.Column("digest", sa.String, nullable=False),
    sa.Column("owner", sa.String, nullable=False),
    sa.Column("admin", sa.Boolean, nullable=False),
    sa.Column("note", sa.Text, nullable=False),
    sa.Column("created", sa.Float, nullable=False),
    sa.Column("expires", sa.Float),
    sa.Column("revoked", sa.Float),
)

# A request that changes an environment, from before it is accepted until a week after it has ended.
requests = sa.Table(
    "requests",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("id", sa.String, nullable=False),
    sa.Column("owner", sa.String, nullable=False),
    sa.Column("name", sa.String, nullable=False),
    sa.Column("action", sa.String, nullable=False),
    sa.Column("actor", sa.String, nullable=False),
    sa.Column("key", sa.String),
    sa.Column("fingerprint", sa.String, nullable=False),
    sa.Column("status", sa.String, nullable=False),
    sa.Column("attempt", sa.Integer, nullable=False),
    sa.Column("cancelled", sa.Boolean, nullable=False),
    sa.Column("created", sa.Float, nullable=False),
    sa.Column("started", sa.Float),
    sa.Column("finished", sa.Float),
    sa.Column("before", sa.JSON),
    sa.Column("outcome", sa.JSON),
    sa.Column("body", sa.LargeBinary),
    sa.UniqueConstraint("id", name="one_request_per_id"),
    sa.UniqueConstraint("owner", "key", name="one_request_per_key"),
    sa.Index("requests_by_environment", "owner", "name", "number"),
    sa.Index("requests_by_status", "status", "owner"),
)

progress = sa.Table(
    "progress",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("request", sa.Integer, sa.ForeignKey("requests.number", ondelete="CASCADE"), nullable=False),
    sa.Column("time", sa.Float, nullable=False),
    sa.Column("resource", sa.String, nullable=False),
    sa.Column("status", sa.String, nullable=False),
    sa.Column("message", sa.Text, nullable=False),
    sa.Column("level", sa.String, nullable=False),
    sa.Index("progress_by_request", "request", "number"),
)

# One row for each environment that counts against its owner's limits.
holdings = sa.Table(
    "holdings",
    metadata,
    sa.Column("owner", sa.String, primary_key=True),
    sa.Column("name", sa.String, primary_key=True),
    sa.Column("machines", sa.Integer, nullable=False),
)

tethers = sa.Table(
    "tethers",
    metadata,
    sa.Column("owner", sa.String, primary_key=True),
    sa.Column("name", sa.String, primary_key=True),
    sa.Column("until", sa.Float, nullable=False),
)

# How the cloud last differed from an environment's records. It holds until the next writer's epoch.
drift = sa.Table(
    "drift",
    metadata,
    sa.Column("environment", sa.String, sa.ForeignKey("environments.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("epoch", sa.Integer, nullable=False),
    sa.Column("data", sa.JSON, nullable=False),
)

audit = sa.Table(
    "audit",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("time", sa.Float, nullable=False),
    sa.Column("actor", sa.String, nullable=False),
    sa.Column("token", sa.String),
    sa.Column("action", sa.String, nullable=False),
    sa.Column("owner", sa.String, nullable=False),
    sa.Column("subject", sa.Text, nullable=False),
    sa.Column("outcome", sa.String, nullable=False),
    sa.Column("request_id", sa.String),
    sa.Index("audit_by_owner", "owner", "number"),
)
