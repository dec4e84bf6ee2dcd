"""The state on disk: tables, migrations and locks."""
