"""The server and its tokens."""

import click

COMMANDS: tuple[click.Command, ...] = ()
