"""The commands for getting started."""

from __future__ import annotations

import sys

import click

from encamp.cli import options

_MACHINES = {
    "local": "  provider: local   # needs no set-up, and is not isolated; `encamp doctor --all` tries the others\n",
    "podman": "  provider: podman\n  image: {image}   # any image that starts sshd\n",
    "libvirt": "  provider: libvirt\n  image: {image}   # a qcow2 cloud image: a path or a URL\n  memory: 1GiB\n",
}
_DEBIAN = "https://cloud.debian.org/images/cloud/trixie/latest/debian-13-genericcloud-{arch}.qcow2"
_STARTER = """\
# `encamp up` makes this, and `encamp down` removes it. `encamp schema` helps your editor check it.
ttl: 4h

defaults:
{defaults}
machines:
  server: {{}}
  client:
    count: 2

# configure:
#   - playbook: site.yml

outputs:
  server: "${{machines.server.address}}:${{machines.server.port}}"
"""


@click.command()
@options.file
@click.option("--provider", type=click.Choice(list(_MACHINES)), help="Default: local, or with --image podman.")
@click.option("--image", metavar="IMAGE", help="A container image, or for libvirt a qcow2 file's path or URL.")
def init(file: str | None, image: str | None, provider: str | None) -> None:
    """Write a starter file."""
    import json
    import os
    import platform
    import shlex
    from pathlib import Path

    from encamp.errors import InputError
    from encamp.spec.manifest import locate

    path = locate(file)
    if not path.exists() and path.suffix not in (".yaml", ".yml"):
        path = Path(path, "encamp.yaml")
    provider = provider or ("podman" if image else "local")
    if provider == "libvirt" and not image:
        image = _DEBIAN.format(arch="arm64" if platform.machine() in ("aarch64", "arm64") else "amd64")
    elif provider == "libvirt" and image and Path(image).exists() and not Path(image).is_absolute():
        image = os.path.relpath(image, path.parent)
    elif bool(image) == (provider == "local"):
        raise InputError("`local` machines have no image; drop --image" if image else "Podman needs an --image")
    defaults = _MACHINES[provider].format(image=json.dumps(image))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as starter:
            starter.write(_STARTER.format(defaults=defaults))
    except FileExistsError:
        raise InputError(f"{path} exists already; edit it, or name another file with -f") from None
    click.echo(f"Wrote {path}. Next: encamp up" + (f" -f {shlex.quote(str(path))}" if file else ""))


@click.command()
@options.file
@click.option("--all", "everything", is_flag=True, help="Also contact the installed providers that nothing here uses.")
@options.as_json
def doctor(file: str | None, everything: bool, as_json: bool) -> None:
    """Say which providers work here, and how to mend the rest."""
    from encamp.cli.printing import print_json, say, table
    from encamp.cli.running import execute

    findings = execute(lambda service: service.doctor(file, everything=everything), live=False)
    if as_json:
        print_json(findings)
    else:
        rows = [
            (
                each.name,
                "ok" if each.ok else "failed" if each.required else "unavailable",
                " ".join(each.message.split()),
            )
            for each in findings
        ]
        table(("NAME", "STATUS", "NOTE"), rows)
        if not everything:
            say("Providers that nothing here uses were not contacted. `encamp doctor --all` tries them too.")
    broken = [each.name for each in findings if each.required and not each.ok]
    if broken:
        say(f"error: {', '.join(broken)} must work. Mend the cause, then run `encamp doctor` again.")
        sys.exit(1)


@click.command()
@click.option("--json", is_flag=True, hidden=True, expose_value=False)
def schema() -> None:
    """Print the file's JSON Schema, for editors."""
    from encamp.cli.printing import print_json
    from encamp.service.options import default_home
    from encamp.spec.catalog import Catalog
    from encamp.spec.schema import json_schema

    print_json(json_schema(Catalog(default_home())))


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script for tab completion.

    For bash, put `eval "$(encamp completion bash)"` in ~/.bashrc.
    """
    from click.shell_completion import shell_complete

    shell_complete(click.get_current_context().find_root().command, {}, "encamp", "_ENCAMP_COMPLETE", f"{shell}_source")
