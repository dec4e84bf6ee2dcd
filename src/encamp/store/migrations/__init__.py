"""Alembic migrations, one file per revision under versions/."""
