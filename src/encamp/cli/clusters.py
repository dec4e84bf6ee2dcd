"""The commands on clusters."""

from __future__ import annotations

from typing import BinaryIO

import click

from encamp.cli import options

_LONGEST_REQUEST = 64 * 1024


@click.command()
@options.environment
@click.argument("request", type=click.File("rb"))
@click.option("--cluster", metavar="NAME", help="Which one, if there are several.")
@click.option("--ttl", type=options.lifetime, metavar="D", help="How long the certificate is valid. Default: 365d.")
def sign(file: str | None, name: str | None, request: BinaryIO, cluster: str | None, ttl: float | None) -> None:
    """Sign a user's certificate request with a cluster's CA.

    REQUEST is a PEM file, or - for standard input. The certificate goes to standard output.
    """
    from encamp.cli.running import reading
    from encamp.spec.tree import decode

    text = decode(request.read(_LONGEST_REQUEST), request.name)
    with reading() as service:
        click.echo(service.sign(service.name_of(file, name), text, cluster, ttl), nl=False)
