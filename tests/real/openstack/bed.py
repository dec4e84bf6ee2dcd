"""A new project on the test bed, seen through the SDK, so that no test takes Encamp's word for what exists."""

import functools
import json
import os
import secrets
import textwrap
from contextlib import ExitStack

import openstack

from tests.support import Project

PASSWORD = "testbed"
LISTINGS = {
    "servers": ("compute", "/servers/detail"),
    "keypairs": ("compute", "/os-keypairs"),
    "networks": ("network", "/v2.0/networks"),
    "subnets": ("network", "/v2.0/subnets"),
    "routers": ("network", "/v2.0/routers"),
    "ports": ("network", "/v2.0/ports"),
    "security_groups": ("network", "/v2.0/security-groups"),
    "floatingips": ("network", "/v2.0/floatingips"),
    "volumes": ("volumev3", "/volumes/detail"),
    "snapshots": ("volumev3", "/snapshots/detail"),
    "images": ("image", "/v2/images?visibility=private"),
    "stacks": ("orchestration", "/stacks"),
}


class Client:
    def __init__(self, region):
        self.session = region.get_session()

    def __call__(self, service, method, path, **body):
        headers = {"Accept": "application/json"}
        if service == "compute":
            headers["OpenStack-API-Version"] = "compute 2.87"
        where = {"service_type": service, "interface": "public"}
        reply = self.session.request(path, method, endpoint_filter=where, json=body or None, headers=headers)
        return reply.json() if reply.content.startswith(b"{") else None

    def make(self, service, path, kind, **fields):
        return self(service, "POST", path, **{kind: fields})[kind]

    def all(self, kind):
        service, path = LISTINGS[kind]
        own = f"?project_id={self.session.get_project_id()}" if service == "network" else ""
        listed = [each.get("keypair", each) for each in self(service, "GET", path + own)[kind]]
        return [each for each in listed if each.get("stack_status") != "DELETE_COMPLETE"]  # listed a moment longer

    def named(self, kind, part):
        [found] = [each for each in self.all(kind) if part in each.get("name", each.get("stack_name"))]
        return found

    def everything(self):
        return {kind: sorted(each.get("id") or each["name"] for each in self.all(kind)) for kind in LISTINGS}

    def server(self, server_id):
        return self("compute", "GET", f"/servers/{server_id}")["server"]

    def ports(self, server_id):
        return [port for port in self.all("ports") if port["device_id"] == server_id]

    def network(self, name, cidr):
        network = self.make("network", "/v2.0/networks", "network", name=name)
        self.make("network", "/v2.0/subnets", "subnet", network_id=network["id"], cidr=cidr, ip_version=4)
        return network["id"]

    def boot(self, name, network, **fields):
        image = self("image", "GET", "/v2/images?name=blank")["images"][0]["id"]
        [flavor] = [each["id"] for each in self("compute", "GET", "/flavors")["flavors"] if each["name"] == "small"]
        hints = {"os:scheduler_hints": fields.pop("hints", {})}
        server = {"name": name, "imageRef": image, "flavorRef": flavor, "networks": network and [{"uuid": network}]}
        server = {**server, "networks": server["networks"] or "none", **fields}
        return self("compute", "POST", "/servers", server=server, **hints)["server"]["id"]


@functools.cache
def admin():
    return Client(openstack.config.OpenStackConfig().get_one("testbed-admin"))


class Lab(Project):
    """An encamp.yaml, and an ordinary member's project that nothing else uses."""

    def __init__(self, base):
        super().__init__(base)
        self.name = f"t{secrets.token_hex(4)}"
        self.undo = ExitStack()
        self.project = admin().make("identity", "/projects", "project", name=self.name, domain_id="default")["id"]
        self.user = admin().make("identity", "/users", "user", name=self.name, password=PASSWORD)["id"]
        role = admin()("identity", "GET", "/roles?name=member")["roles"][0]["id"]
        admin()("identity", "PUT", f"/projects/{self.project}/users/{self.user}/roles/{role}")
        self.auth = {
            "auth_url": admin().session.auth.auth_url,
            "user_id": self.user,
            "password": PASSWORD,
            "project_id": self.project,
        }
        self.clouds_file = base / "clouds.yaml"
        self.log_in()
        self.environ |= {"OS_CLIENT_CONFIG_FILE": str(self.clouds_file), "OS_CLOUD": "mine"}
        self.cloud = Client(openstack.config.OpenStackConfig(load_envvars=False).get_one(auth=self.auth))
        self.cloud.all("security_groups")  # which makes the project's `default`

    def log_in(self, **entry):
        administrator = openstack.config.OpenStackConfig().get_one("testbed-admin").config["auth"]
        mine = {"auth": self.auth, "region_name": "RegionOne", **entry}
        mine = {key: value for key, value in mine.items() if value is not None}
        clouds = {"mine": mine, "admin": {"auth": administrator}}
        self.clouds_file.write_text(json.dumps({"clouds": clouds}))

    def configure(self, **options):
        """The user's own configuration, which outlives the file and the state."""
        defaults = {"image": "blank", "size": "small", "ssh": {"key": os.environ["TESTBED_SSH_KEY"]}}
        provider = {"type": "openstack", "listing_lag": "8s", "defaults": defaults, **options}
        (self.config / "encamp").mkdir(parents=True, exist_ok=True)
        (self.config / "encamp/config.yaml").write_text(json.dumps({"providers": {"lab": provider}}))

    def declare(self, text, **options):
        self.configure(**options)
        return self.write(f"name: {self.name}\ndefaults: {{provider: lab}}\n" + textwrap.dedent(text).lstrip("\n"))

    def set_quota(self, service, **limits):
        if service == "network":
            admin()(service, "PUT", f"/v2.0/quotas/{self.project}", quota=limits)
        else:
            admin()(service, "PUT", f"/os-quota-sets/{self.project}", quota_set=limits)

    def clean_up(self):
        with self.undo:
            self.log_in()
            super().clean_up()
            for server in self.cloud.all("servers"):  # they would keep a hypervisor from being booked
                self.cloud("compute", "DELETE", f"/servers/{server['id']}")
