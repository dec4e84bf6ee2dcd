"""Makes a round of calls with python-blazarclient, and prints every reply. Runs in that client's own environment.

calls.py HYPERVISOR                 against the cloud's own Blazar
calls.py HYPERVISOR URL             against the endpoint at URL, with the token in $OS_TOKEN
"""

import json
import os
import sys
from contextlib import ExitStack

import openstack
from blazarclient.client import Client
from blazarclient.exception import BlazarClientException
from keystoneauth1 import session, token_endpoint

ONE = {"resource_type": "physical:host", "min": 1, "max": 1, "resource_properties": ""}


def refusal(call):
    try:
        call()
    except BlazarClientException as error:
        return {"status": error.kwargs["code"], "message": str(error)}
    raise AssertionError("it was not refused")


def main(hypervisor, url=None):
    if url:
        client = Client(session=session.Session(auth=token_endpoint.Token(url, os.environ["OS_TOKEN"])))
    else:
        client = Client(session=openstack.connect("testbed-admin").session, service_type="reservation")
    hosts, leases, said = client.host, client.lease, {}
    wanted = [{**ONE, "hypervisor_properties": '[">=", "$vcpus", "1"]'}]

    def book(end="2099-01-02 11:00"):
        return leases.create("shapes", "2099-01-02 09:00", end, wanted, [])

    with ExitStack() as undo:
        host = said["create host"] = hosts.create(hypervisor, rack="7")
        undo.callback(hosts.delete, host["id"])
        said["update host"] = hosts.update(host["id"], {"rack": "8"})
        said["show host"] = hosts.get(host["id"])
        said["list hosts"] = hosts.list()
        said["list properties"] = hosts.list_properties(detail=True, all=True)
        lease = said["create lease"] = book()
        undo.callback(leases.delete, lease["id"])
        said["prolong"] = leases.update(lease["id"], prolong_for="2h")
        said["defer"] = leases.update(lease["id"], defer_by="30m")
        said["show lease"] = leases.get(lease["id"])
        said["list leases"] = [each for each in leases.list() if each["id"] == lease["id"]]
        said["list allocations"] = client.allocation.list("os-hosts")
        said["show allocation"] = client.allocation.get("os-hosts", host["id"])
        some = {"resource_type": "virtual:instance", "vcpus": 2, "memory_mb": 512, "disk_gb": 5, "amount": 2}
        some |= {"affinity": "None", "resource_properties": ""}
        counted = said["instances"] = leases.create("counted", "2099-02-02 09:00", "2099-02-02 11:00", [some], [])
        undo.callback(leases.delete, counted["id"])
        said["more instances"] = leases.update(
            counted["id"], reservations=[{"id": counted["reservations"][0]["id"], "amount": 3}]
        )
        said["no room"] = refusal(book)
        said["bad date"] = refusal(lambda: book("soon"))
        said["booked host"] = refusal(lambda: hosts.delete(host["id"]))
    said["deleted lease"] = refusal(lambda: leases.get(lease["id"]))
    said["deleted host"] = refusal(lambda: hosts.get(host["id"]))
    print(json.dumps(said))


if __name__ == "__main__":
    main(*sys.argv[1:])
