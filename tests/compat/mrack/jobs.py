"""mrack's files for a test, and what came of them."""

import json
import textwrap

import yaml

OUTPUTS = ("mrack-inventory.yaml", "pytest-multihost.yaml", "pytest-mh.yaml")
STATE = ".mrackdb.json"
EVERY_OUTPUT = {"outputs": ["ansible-inventory", "pytest-multihost", "pytest-mh"]}


def lay_out(folder, config, metadata, conf=""):
    """Each file is YAML text, or data."""
    for name, content in (("provisioning-config.yaml", config), ("metadata.yaml", metadata)):
        text = textwrap.dedent(content) if isinstance(content, str) else yaml.safe_dump(content, sort_keys=False)
        (folder / name).write_text(text.lstrip("\n"))
    (folder / "mrack.conf").write_text(f"[mrack]\nmetadata = metadata.yaml\n{conf}\n")


def metadata_of(provider, *hosts, domain="lab.test"):
    """Each host is a short name, or a mapping with one under `name`."""
    given = [{"name": host} if isinstance(host, str) else host for host in hosts]
    complete = [
        {"os": "debian-12", "group": "web", "role": "client", **host, "name": f"{host['name']}.{domain}"}
        for host in given
    ]
    return {"provider": provider, "config": EVERY_OUTPUT, "domains": [{"name": domain, "hosts": complete}]}


def stored(folder, name=STATE):
    return {host["name"]: host for host in json.loads((folder / name).read_text())["hosts"]}


def inventory(folder):
    return yaml.safe_load((folder / OUTPUTS[0]).read_text())["all"]
