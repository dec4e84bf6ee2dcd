"""mrack's command line."""

import click

COMMANDS: tuple[click.Command, ...] = ()
