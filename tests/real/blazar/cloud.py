"""The bed as these tests need it, and what Encamp's bookings have made on it."""

import functools

from tests.real.openstack.bed import admin
from tests.support import eventually

ADDRESSES = ("203.0.113.250", "203.0.113.251")


def hypervisors():
    """Once the servers of earlier tests have gone."""

    def listed():
        return admin()("compute", "GET", "/os-hypervisors/detail?with_servers=true")["hypervisors"]

    eventually(lambda: not any(each.get("servers") for each in listed()), 300)
    return sorted(each["hypervisor_hostname"] for each in listed())


@functools.cache
def public_network():
    """Its id. Neutron is made to leave the last of its addresses alone."""
    [subnet] = admin()("network", "GET", "/v2.0/subnets?name=public")["subnets"]
    pools = [{"start": "203.0.113.2", "end": "203.0.113.249"}]
    admin()("network", "PUT", f"/v2.0/subnets/{subnet['id']}", subnet={"allocation_pools": pools})
    return subnet["network_id"]


def placement(path):
    where, version = {"service_type": "placement"}, {"OpenStack-API-Version": "placement 1.20"}
    return admin().session.get(path, endpoint_filter=where, headers=version).json()


def floating_ips():
    listed = admin()("network", "GET", "/v2.0/floatingips")["floatingips"]
    return {each["floating_ip_address"]: each for each in listed if each["floating_ip_address"] in ADDRESSES}


def aggregates():
    return {each["name"]: each for each in admin()("compute", "GET", "/os-aggregates")["aggregates"]}


def everything():
    flavors = admin()("compute", "GET", "/flavors?is_public=None")["flavors"]
    return {
        "aggregates": {name: sorted(each["hosts"]) for name, each in aggregates().items()},
        "flavors": sorted(each["name"] for each in flavors),
        "classes": sorted(each["name"] for each in placement("/resource_classes")["resource_classes"]),
        "floating IPs": sorted(each["id"] for each in floating_ips().values()),
    }


def settled(client, *servers):
    """The host of each of these servers, or why it has none."""
    eventually(lambda: "BUILD" not in {client.server(each)["status"] for each in servers}, 300)

    def outcome(server):
        found = admin().server(server)
        return found["OS-EXT-SRV-ATTR:host"] or found.get("fault", {}).get("message", "")[:13]

    return [eventually(functools.partial(outcome, each)) for each in servers]
