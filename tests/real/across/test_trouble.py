"""Missing credentials, an unreachable endpoint and a missing extra, on each provider that can have them."""

import copy
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from tests.support import Project

pytestmark = pytest.mark.real


def aws(account, closed):
    keys = f"aws_access_key_id = {account.number}\naws_secret_access_key = testbed\n"
    good, nowhere = (f"[default]\nendpoint_url = {url}\n" for url in (account.url, f"http://{closed}"))
    return "AWS_CONFIG_FILE", good + keys, good, nowhere + keys


def openstack(account, closed):
    good = {
        "clouds": {
            "testbed": yaml.safe_load(Path(os.environ["OS_CLIENT_CONFIG_FILE"]).read_text())["clouds"]["testbed"]
        }
    }
    anonymous, nowhere = copy.deepcopy(good), copy.deepcopy(good)
    del anonymous["clouds"]["testbed"]["auth"]["password"]
    nowhere["clouds"]["testbed"]["auth"]["auth_url"] = f"http://{closed}/v3"
    return "OS_CLIENT_CONFIG_FILE", *map(yaml.safe_dump, (good, anonymous, nowhere))


def kubernetes(account, closed):
    good = yaml.safe_load(Path(os.environ["KUBECONFIG"]).read_text())
    anonymous, nowhere = copy.deepcopy(good), copy.deepcopy(good)
    anonymous["users"][0]["user"] = {}
    nowhere["clusters"][0]["cluster"]["server"] = f"https://{closed}"
    return "KUBECONFIG", *map(yaml.safe_dump, (good, anonymous, nowhere))


# Something quick to make, the extra's module, and the advice for missing credentials and for a closed port.
CASES = {
    aws: ("security_groups: {kept: {provider: aws}}", "botocore", "aws configure", "`endpoint`"),
    openstack: ("security_groups: {kept: {provider: openstack}}", "keystoneauth1", "clouds.yaml", "`auth_url`"),
    kubernetes: ("networks: {kept: {provider: kubernetes, cidr: 10.10.0.0/24}}", "lightkube", "kubeconfig", "`server`"),
}


def play(cloud, project, account, name, closed):
    resource, module, log_in, look_at = CASES[cloud]
    variable, good, anonymous, nowhere = cloud(account, closed)
    project.write(f"name: {name}\n{resource}\n")
    if cloud is aws:  # its file names the bed instead
        for unwanted in ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            del project.environ[unwanted]
    project.environ[variable] = str(project.write(good, "cloud.conf"))
    before = project.json("up")["resources"]
    hidden = project.write(f"import sys\nsys.modules[{module!r}] = None\n", "without/sitecustomize.py").parent
    try:
        for config, command, env, status, expected in [
            (anonymous, "down", {}, 1, log_in),
            (nowhere, "up", {}, 1, look_at),
            (good, "down", {"PYTHONPATH": str(hidden)}, 2, f"pip install 'encamp[{cloud.__name__}]'"),
        ]:
            project.write(config, "cloud.conf")
            done = project.run(command, env=env, status=status)
            cause, *closing = [line for line in done.stderr.splitlines() if not line.startswith("[")]
            assert expected in cause, done.stderr
            assert [line.split()[0] for line in closing] in ([], ["Left:"], ["Nothing"]), done.stderr
    finally:
        project.write(good, "cloud.conf")
    assert [each["id"] for each in project.json("status")["resources"]] == [each["id"] for each in before]
    project.run("down")


def test_each_gives_one_line_that_says_what_to_do_and_the_state_is_kept(account, name, tmp_path):
    """Side by side, since most of the time goes in waiting for a port that never answers."""
    with socket.socket() as unopened, ThreadPoolExecutor() as threads:
        unopened.bind(("127.0.0.1", 0))
        closed = f"127.0.0.1:{unopened.getsockname()[1]}"
        plays = [threads.submit(play, each, Project(tmp_path / each.__name__), account, name, closed) for each in CASES]
    failures = [repr(each.exception()) for each in plays if each.exception()]
    assert not failures, "\n".join(failures)
    assert account.everything() == []
