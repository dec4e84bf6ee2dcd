"""The pool of bookable hosts."""

import click

COMMANDS: tuple[click.Command, ...] = ()
