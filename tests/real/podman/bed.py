"""Podman as its own client sees it, so that no test takes Encamp's word for what exists."""

import http.client
import json
import socket
import subprocess
from urllib.parse import quote

import encamp

SSHD = "localhost/testbed-sshd"
SYSTEMD = "localhost/testbed-systemd"


class Bed:
    def __init__(self, path):
        self.socket = path

    def podman(self, *arguments, check=True):
        done = subprocess.run(["podman", "--url", f"unix://{self.socket}", *arguments], capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout.strip()

    def get(self, path):
        connection = http.client.HTTPConnection("podman")
        with socket.socket(socket.AF_UNIX) as connection.sock:
            connection.sock.connect(self.socket)
            connection.request("GET", f"/v4.0.0/libpod/{path}")
            response = connection.getresponse()
            body = response.read()
        assert response.status == 200, body
        return json.loads(body) or []

    def containers(self, name):
        """By name, not by label, and with those that only Podman's storage knows."""
        only = quote(json.dumps({"name": [f"^{name}-"]}))
        listed = self.get(f"containers/json?all=true&external=true&filters={only}")
        return [each for each in listed if (each["Names"] or [""])[0].startswith(f"{name}-")]

    def volumes(self, name):
        return [each["Name"] for each in self.get("volumes/json") if each["Name"].startswith(f"{name}-")]

    def images(self, name):
        """Those with the environment's name in any label, even if they have lost their own."""
        listed = self.get("images/json?all=true")
        ours = [each for each in listed if any(value.startswith(name) for value in (each["Labels"] or {}).values())]
        return [(each.get("Names") or [each["Id"]])[0] for each in ours]

    def everything(self, name):
        networks = [each["name"] for each in self.get("networks/json") if each["name"].startswith(f"{name}-")]
        containers = [each["Names"][0] for each in self.containers(name)]
        return sorted([*containers, *networks, *self.volumes(name), *self.images(name)])


def places(bed, name):
    """Each container's addresses, MACs and published ports, by its name."""
    found = {}
    for container in bed.containers(name):
        settings = bed.get(f"containers/{container['Id']}/json")["NetworkSettings"]
        links = [(at["IPAddress"], at["GlobalIPv6Address"], at["MacAddress"]) for at in settings["Networks"].values()]
        assert all(address and mac for address, _, mac in links)
        found[container["Names"][0]] = (links, {port: at for port, at in settings["Ports"].items() if at})
    return found


def bring_up(project, monkeypatch):
    """Through the Python API, which spares each step the start of a command."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(project.config))
    return encamp.up(project.folder, home=project.home)


def on(project, machine, command):
    return project.run("ssh", machine, "--", command).stdout.strip()
