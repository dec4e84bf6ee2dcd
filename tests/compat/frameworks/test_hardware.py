"""tmt's hardware as a machine's keys. The clouds' real SDKs talk to written-down answers."""
# ruff: noqa: F811 (fixtures of other files)

import json

import pytest

from encamp.compat.tmt import hardware, plan, sizes
from encamp.compat.tmt.hardware import Need, Size
from encamp.errors import InputError
from encamp.pool.parsing import parse
from tests.providers.conftest import canned, run  # noqa: F401
from tests.providers.test_aws import connect as connect_to_aws  # noqa: F401
from tests.providers.test_aws import xml
from tests.providers.test_openstack import connect, pytestmark  # noqa: F401


def variants(text):
    def need(written):
        name, operator, value = written.split()
        name = hardware.CPUS if name == "cpus" else name
        return Need(name, operator, json.loads(value) if value[0].isdigit() else value, written.strip())

    return [list(map(need, variant.split(","))) for variant in text.split(" or ")]


@pytest.mark.parametrize(
    ("text", "keys", "passed_over"),
    [
        ("cpus > 2, memory == 3814.7", {"cpus": 3, "memory": "3815MiB"}, []),
        ("cpus <= 64, memory < 1024", {"cpus": 1, "memory": "1023MiB"}, []),
        ("cpus >= 2, cpus != 2, arch == s390x", {"cpus": 3}, ["arch == s390x"]),
        ("gpu.vendor == x or cpus > 4, cpus < 2 or memory >= 512", {"memory": "512MiB"}, []),
    ],
)
def test_amounts_are_the_least_that_fit(text, keys, passed_over):
    chosen, passed = hardware.as_amounts(variants(text))
    assert (chosen, [need.text for need in passed]) == (keys, passed_over)


def test_what_cannot_be_met_is_refused():
    with pytest.raises(InputError, match="contradict"):
        hardware.as_amounts(variants("cpus > 4, cpus < 2"))
    with pytest.raises(InputError, match="none of the cloud's 1 sizes fits"):
        hardware.as_size(variants("cpus > 4"), [Size(512, 1, 1, "tiny")])


def test_the_pool_takes_every_variant():
    keys, passed_over = hardware.as_requirement(variants("cpus >= 8, memory == 3814.697265 or hostname == big"))
    hosts = {"small": ("8", "2048"), "fit": ("8", "4096"), "big": ("1", "1")}
    where = parse(keys["where"])
    matching = [name for name, (c, m) in hosts.items() if where.matches({"name": name, "vcpus": c, "memory_mb": m})]
    assert (matching, passed_over) == (["fit", "big"], [])


def test_a_plan_gets_openstacks_smallest_flavor(connect, canned, run, project, tmp_path, monkeypatch):
    monkeypatch.setenv("ENCAMP_HOME", str(project.home))
    connect()
    rows = [("large", 8192, 4, 80), ("diskless", 4096, 2, 0), ("medium", 4096, 2, 40), ("small", 2048, 2, 20)]
    flavors = [dict(zip(("name", "ram", "vcpus", "disk"), row, strict=True)) for row in rows]
    canned.answer("GET .*/flavors/detail", {"flavors": flavors})
    project.write(f"providers: {{lab: {{type: openstack, cloud: lab, clouds_file: {tmp_path}/clouds.yaml}}}}")
    guest, warnings = plan.Wanted("a", {}, variants("memory == 3814.7, arch == x86_64"), "encamp.yaml"), []

    source = run(plan.compose([guest], project.folder, warnings.append))

    assert source.tree["machines"] == {"a": {"provider": "lab", "size": "medium"}}
    assert warnings == ["Hardware requirement 'arch == x86_64' of a is passed over on lab."]


def test_ec2s_smallest_type_keeps_to_the_architecture(connect_to_aws, canned, run):
    def item(name, memory, arch):
        about = {"memoryInfo": {"sizeInMiB": memory}, "vCpuInfo": {"defaultVCpus": 2}}
        return {"instanceType": name, **about, "processorInfo": {"supportedArchitectures": [arch]}}

    types = [item("t3.large", 8192, "x86_64"), item("t4g.small", 2048, "arm64"), item("t3.medium", 4096, "x86_64")]
    canned.answer("DescribeInstanceTypes", xml(instanceTypeSet=types))
    offered = run(sizes.LISTINGS["aws"](connect_to_aws().api))

    assert hardware.as_size(variants("memory >= 2000"), offered) == ({"size": "t3.medium"}, [])
    assert hardware.as_size(variants("memory >= 2000, arch == aarch64"), offered) == ({"size": "t4g.small"}, [])


@pytest.mark.parametrize(
    ("guests", "words"),
    [
        ([plan.Wanted("a", {})], "has no provider"),
        ([plan.Wanted("a", {}, ttl="1h"), plan.Wanted("b", {}, ttl="2h")], "one `ttl`"),
        ([plan.Wanted("a", {"provider": "podman", "cpus": 1}, variants("cpus > 1"))], "keep one of the two"),
    ],
)
def test_a_plan_that_is_ambiguous_is_refused(run, tmp_path, guests, words):
    with pytest.raises(InputError, match=words):
        run(plan.compose(guests, tmp_path, print))
