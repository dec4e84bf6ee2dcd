"""The real tmt's `hardware`, where a guest's size is chosen among a cloud's or a pool's."""

import json
import os

import pytest

from tests.real.aws.bed import ARM, DEBIAN
from tests.real.aws.conftest import account  # noqa: F401
from tests.real.frameworks import Framework, environments, site  # noqa: F401
from tests.real.openstack.bed import Lab
from tests.real.pool.conftest import ADDRESSES, hosts  # noqa: F401
from tests.real.tmt.plans import write_plan

# ruff: noqa: F811 (fixtures of other files)
pytestmark = pytest.mark.real


@pytest.fixture
def tmt_in(site, tmp_path):
    """The guests here are this computer, so tmt's scripts go to the test's folder."""
    folders = {f"TMT_{name}": str(tmp_path / name.lower()) for name in ("WORKDIR_ROOT", "CONFIG_DIR", "SCRIPTS_DIR")}
    return lambda project: Framework("tmt", project, site, **folders)


def test_aws_gets_the_smallest_instance_type_that_fits(account, project, tmt_in):
    project.write("providers: {ec2: {type: aws, listing_lag: 1s}}")
    login = {"ssh": {"key": os.environ["TESTBED_SSH_KEY"]}}
    guest = {"how": "encamp", "file": "encamp.yaml", "provider": "ec2", "user": "root", "machine": login}
    large = {"memory": ">= 20 GB", "cpu": {"processors": ">= 8"}, "disk": [{"size": ">= 1 TB"}]}
    guests = [
        {**guest, "name": "large", "image": DEBIAN, "hardware": large},
        {**guest, "name": "arm", "image": ARM, "hardware": {"arch": "aarch64", "memory": "3 GiB"}},
    ]
    write_plan(project, guests)
    tmt = tmt_in(project)

    assert "'disk[0].size: >= 1 TB' of large is passed over" in tmt("run", "provision")
    types = {name: each["InstanceType"] for name, each in account.machines().items()}
    assert types == {"large": "m6i.2xlarge", "arm": "m6g.medium"}  # 8 CPUs with 32 GiB, and 1 with 4 GiB

    tmt("run", "--last", "cleanup")
    assert account.everything() == []


def test_openstack_gets_the_smallest_flavor_that_fits_or_nothing(tmp_path, tmt_in):
    lab = Lab(tmp_path / "lab")
    lab.cloud.network("own", "10.0.0.0/24")
    lab.configure()  # whose default size is `small`
    guest = {"how": "encamp", "provider": "lab", "user": "root"}
    tmt, before = tmt_in(lab), lab.cloud.everything()
    try:
        write_plan(lab, {**guest, "hardware": {"memory": ">= 1 TiB"}})
        assert "sizes fits" in tmt("run", "provision", "cleanup", status=2)

        write_plan(lab, {**guest, "hardware": {"memory": "> 1 GiB"}})
        tmt("run", "provision")
        (server,) = lab.cloud.all("servers")
        assert lab.cloud.server(server["id"])["flavor"]["original_name"] == "medium"

        tmt("run", "--last", "cleanup")
        assert lab.cloud.everything() == before
    finally:
        lab.clean_up()


def test_the_pool_lends_a_host_that_meets_it(project, hosts, tmt_in):
    sizes = {"node-1": (4, 8192), "node-2": (16, 4096), "node-3": (16, 65536), "node-4": (2, 1024)}
    listed = {
        name: {"address": ADDRESSES[name], "port": hosts.port, "vcpus": cpus, "memory_mb": memory}
        for name, (cpus, memory) in sizes.items()
    }
    project.run("pool", "import", project.write(json.dumps(listed), "hosts.json"))
    large, named = {"memory": ">= 8 GiB", "cpu": {"processors": "> 4"}}, {"hostname": "node-2"}
    guest = {"how": "encamp", "provider": "pool"}
    write_plan(project, [{**guest, "name": "large", "hardware": large}, {**guest, "name": "named", "hardware": named}])
    tmt = tmt_in(project)

    tmt("run", "provision")
    (environment,) = environments(project).values()
    assert {each["name"]: each["id"] for each in environment["machines"]} == {"large": "node-3", "named": "node-2"}

    tmt("run", "--last", "cleanup")
    assert environments(project) == {}
    assert hosts.keys("node-3") == [hosts.own_line]
