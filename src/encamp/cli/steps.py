"""A package's steps."""

import click

COMMANDS: tuple[click.Command, ...] = ()
