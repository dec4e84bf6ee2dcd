"""Workers, and the move to PostgreSQL."""

import click

COMMANDS: tuple[click.Command, ...] = ()
