import shutil
import time

import pytest

from tests.real.podman.bed import SSHD
from tests.support import Project, eventually

pytestmark = pytest.mark.real


def test_down_by_id_needs_no_state_and_spares_look_alikes(project, declare, bed, name):
    declare("volumes: {data: {}}\nmachines: {box: {count: 2, volumes: [data]}}")
    report = project.json("up")
    # A container made from a commit of one of ours inherits every label.
    bed.podman("commit", "-q", report["machines"][0]["id"], f"localhost/{name}")
    heir, namesake = f"{name}-heir", f"{name}-box-1-abcdefghjk"
    try:
        bed.podman("create", "--name", heir, f"localhost/{name}")
        bed.podman("create", "--name", namesake, "--label", f"encamp.env={name}", SSHD)
        project.run("up")
        shutil.rmtree(project.home)
        (project.folder / "encamp.yaml").unlink()
        project.run("down", "--id", report["id"], "--provider", "podman")
        assert bed.everything(name) == [f"localhost/{name}:latest", namesake, heir]
    finally:
        bed.podman("rm", heir, namesake, check=False)
        bed.podman("rmi", f"localhost/{name}")


def test_another_state_collects_what_has_expired_and_heeds_extend(project, declare, rootless, name, tmp_path):
    """On the rootless bed, which no other tests share: this `gc` takes whatever has expired."""
    declare("machines: {box: {ready: none}}")
    extended, expired = f"{name}x", f"{name}y"
    for each in (extended, expired):
        project.run("up", "-e", each, "--ttl", "1s")
    project.run("extend", "-e", extended, "1h")
    project.run("extend", "-e", extended, "1h")
    assert len(rootless.volumes(extended)) == 1  # the latest marker
    kept = rootless.everything(extended)
    end = int(rootless.containers(expired)[0]["Labels"]["encamp.expires"])
    eventually(lambda: time.time() > end + 2)

    stranger = Project(tmp_path / "stranger")
    stranger.environ["CONTAINER_HOST"] = project.environ["CONTAINER_HOST"]

    def garbage(*options):
        found = stranger.json("gc", "--provider", "podman", *options)["garbage"]
        return [each["name"] for each in found if each["name"].startswith(name)]

    assert garbage("--yes") == []  # within the grace period
    assert garbage("--grace", "1s") == [expired]
    assert len(rootless.everything(expired)) == 2
    assert garbage("--grace", "1s", "--yes") == [expired]
    assert (rootless.everything(expired), rootless.everything(extended)) == ([], kept)
    project.run("down", "-e", extended)
    assert rootless.everything(extended) == []
