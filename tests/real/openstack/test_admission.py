"""What is refused, or waited for, before anything is made."""

import pytest

from tests.real.openstack.bed import PASSWORD, admin
from tests.support import read_until

pytestmark = pytest.mark.real


def test_wrong_names_and_full_quotas_are_found_before_anything_is_made(lab):
    cloud = lab.cloud
    twins = [cloud.make("network", "/v2.0/networks", "network", name="twin")["id"] for _ in range(2)]
    before = cloud.everything()
    lab.declare("""
        networks: {twin: {external: true}, publik: {external: true}}
        volumes: {v: {size: 1GiB, openstack: {type: gold}}}
        machines:
          a: {image: blnak, networks: [twin]}
          b: {size: smal, networks: [twin]}
          c: {networks: [twin], openstack: {availability_zone: novva, key_pair: mine}}
          d: {}
    """)
    said = lab.run("check", status=2).stderr
    for words in (
        *("no image 'blnak'; did you mean 'blank'?", "no flavor 'smal'; did you mean 'small'?", *twins),
        *("no network 'publik'; did you mean 'public'?", "no zone 'novva'; did you mean 'nova'?"),
        *("no key pair 'mine'; there are none", "no volume type 'gold'", "machines.d.networks: the project can use"),
    ):
        assert words in said

    lab.set_quota("compute", instances=1, cores=-1, ram=2048)
    lab.set_quota("volumev3", volumes=1)
    lab.set_quota("network", port=1, floatingip=1)
    lab.declare("""
        capacity_wait: 1h
        networks: {own: {}}
        machines: {box: {count: 2, size: medium, networks: [own], volumes: [{size: 1GiB}], public_ip: true}}
    """)
    said = lab.run("up", status=3).stderr
    for words in ("2 instances, and the quota is 1", "8192 MiB of RAM", "2 volumes", "3 ports", "2 floating IPs"):
        assert words in said
    assert "never fit" in said
    assert "cores" not in said

    other = cloud.make("volumev3", "/volumes", "volume", size=1)["id"]
    lab.declare("capacity_wait: 1h\nvolumes: {kept: {size: 1GiB, retain: true}}\nsecurity_groups: {g: {}}")
    waiting = lab.start("up")
    read_until(waiting, "1 of the quota of 1 are in use")
    assert cloud.everything() == {**before, "volumes": [other]}
    cloud("volumev3", "DELETE", f"/volumes/{other}")
    said = waiting.communicate()[1]
    assert waiting.returncode == 0, said

    [kept] = cloud.everything()["volumes"]
    lab.write((lab.folder / "encamp.yaml").read_text().replace("{kept:", "{more: {size: 1GiB}, kept:"))
    assert "never fit" in lab.run("up", status=3).stderr  # what fills the quota is its own
    lab.run("down")
    assert cloud.everything() == {**before, "volumes": [kept]}
    lab.declare("volumes: {kept: {size: 1GiB, retain: true}}")
    assert [each["id"] for each in lab.json("up")["resources"]] == [kept]

    lab.log_in(auth={"auth_url": lab.auth["auth_url"], "password": PASSWORD, **_member_of("demo")})
    assert f"it is in OpenStack project {lab.project}" in lab.run("down", "--purge", status=1).stderr
    lab.log_in()
    lab.run("down", "--purge")
    assert cloud.everything() == before


def _member_of(name):
    return {"username": name, "project_name": name, "user_domain_id": "default", "project_domain_id": "default"}


def test_each_way_to_log_in_works_or_says_what_is_wrong(lab):
    lab.declare("security_groups: {g: {}}")
    assert "did you mean 'mine'?" in lab.run("check", status=1, env={"OS_CLOUD": "mien"}).stderr
    assert "Elsewhere" in lab.run("check", status=1, env={"OS_REGION_NAME": "Elsewhere"}).stderr

    lab.log_in(auth={**lab.auth, "password": "not-the-password"})
    said = lab.run("check", status=1).stderr
    assert "Keystone does not accept the login" in said
    assert "not-the-password" not in said

    lab.log_in(auth={key: value for key, value in lab.auth.items() if key != "password"})
    assert "clouds.yaml" in lab.run("check", status=1).stderr
    lab.run("check", env={"OS_PASSWORD": PASSWORD})

    del lab.environ["OS_CLOUD"], lab.environ["OS_CLIENT_CONFIG_FILE"]
    lab.environ |= {"OS_AUTH_URL": lab.auth["auth_url"], "OS_REGION_NAME": "RegionOne", "OS_PASSWORD": PASSWORD}
    lab.environ |= {f"OS_{key.upper()}": value for key, value in _member_of(lab.name).items()}
    assert f"project {lab.project}, compute API 2.93" in lab.run("doctor", status=None).stdout


def test_a_unified_limit_on_a_resource_class_is_found_before_anything_is_made(lab):
    name, before = f"CUSTOM_{lab.name.upper()}", lab.cloud.everything()
    flavor = admin().make("compute", "/flavors", "flavor", name=lab.name, vcpus=1, ram=512, disk=3)["id"]
    lab.undo.callback(admin(), "compute", "DELETE", f"/flavors/{flavor}")
    admin()("compute", "POST", f"/flavors/{flavor}/os-extra_specs", extra_specs={f"resources:{name}": "2"})
    [nova] = admin()("identity", "GET", "/services?type=compute")["services"]
    limit = {"service_id": nova["id"], "region_id": "RegionOne", "resource_name": f"class:{name}"}
    admin()("identity", "POST", "/registered_limits", registered_limits=[{**limit, "default_limit": 1}])
    lab.declare(f"networks: {{own: {{}}}}\nmachines: {{box: {{size: {lab.name}, networks: own, ready: none}}}}")

    assert f"2 class:{name}, and the quota is 1" in lab.run("up", status=3).stderr

    assert lab.cloud.everything() == before
    admin()("identity", "POST", "/limits", limits=[{**limit, "project_id": lab.project, "resource_limit": 2}])
    lab.run("check")
