"""Changes no table. Records have gained fields for faults, snapshots, images and spares."""

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    pass
