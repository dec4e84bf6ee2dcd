"""Changes no table. Records have gained fields that an older Encamp cannot read, so it must refuse this state."""

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    pass
