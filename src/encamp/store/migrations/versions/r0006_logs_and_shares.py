"""Each step's last output, and who an environment is shared with."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def _environment() -> sa.Column[str]:
    return sa.Column("environment", sa.String, sa.ForeignKey("environments.id", ondelete="CASCADE"), primary_key=True)


def upgrade() -> None:
    op.create_table(
        "logs",
        _environment(),
        sa.Column("step", sa.String, primary_key=True),
        sa.Column("updated", sa.Float, nullable=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    op.create_table("shares", _environment(), sa.Column("colleague", sa.String, primary_key=True))
