"""Environments, their resources, events and stored files."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _environment() -> sa.Column[str]:
    owner = sa.ForeignKey("environments.id", ondelete="CASCADE")
    return sa.Column("environment", sa.String, owner, nullable=False)


def upgrade() -> None:
    op.create_table(
        "settings", sa.Column("name", sa.String, primary_key=True), sa.Column("value", sa.String, nullable=False)
    )
    op.create_table(
        "environments",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("owner", sa.String, nullable=False),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("status", sa.String, nullable=False),
        sa.Column("expires", sa.Float),
        sa.Column("epoch", sa.Integer, nullable=False),
        sa.Column("data", sa.JSON, nullable=False),
        sa.UniqueConstraint("owner", "name", name="one_name_per_owner"),
    )
    op.create_table(
        "resources",
        _environment(),
        sa.Column("key", sa.String, nullable=False),
        sa.Column("data", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("environment", "key"),
    )
    op.create_table(
        "events",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        _environment(),
        sa.Column("time", sa.Float, nullable=False),
        sa.Column("resource", sa.String, nullable=False),
        sa.Column("status", sa.String, nullable=False),
        sa.Column("message", sa.Text, nullable=False),
        sa.Column("level", sa.String, nullable=False),
    )
    op.create_index("events_by_environment", "events", ["environment", "number"])
    op.create_table(
        "files",
        _environment(),
        sa.Column("digest", sa.String, nullable=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("environment", "digest"),
    )
    if op.get_bind().dialect.name == "postgresql":
        op.create_table(
            "locks",
            sa.Column("name", sa.String, primary_key=True),
            sa.Column("process", sa.String, nullable=False),
            sa.Column("holder", sa.String, nullable=False),
            sa.Column("expires", sa.DateTime(timezone=True), nullable=False),
        )
