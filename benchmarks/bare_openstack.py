"""The floor for OpenStack: the creates, one listing each second and the logins, with no file, state or checks.

bare_openstack.py up COUNT KEY | down
"""

import asyncio
import sys

import openstack

NAME = "encamp-bench-bare"


def servers(nova):
    return nova.get("/servers/detail", params={"name": NAME}, raise_exc=True).json()["servers"]


async def up(cloud, count, key):
    import asyncssh

    nova, logins = cloud.compute, {}
    options = {"username": "cloud-user", "client_keys": [key], "known_hosts": None, "agent_path": None, "config": None}
    body = {
        "imageRef": cloud.image.find_image("blank").id,
        "flavorRef": nova.find_flavor("small").id,
        "networks": [{"uuid": cloud.network.find_network("private").id}],
    }

    def create(number):
        nova.post("/servers", json={"server": {"name": f"{NAME}-{number}", **body}}, raise_exc=True)

    async def log_in(server):
        async with asyncssh.connect(server["addresses"]["private"][0]["addr"], **options) as connection:
            await connection.run("true", check=True)

    await asyncio.gather(*(asyncio.to_thread(create, number) for number in range(count)))
    while len(logins) < count:
        await asyncio.sleep(1)
        for server in await asyncio.to_thread(servers, nova):
            if server["status"] == "ERROR":
                raise SystemExit(server["fault"]["message"])
            if server["status"] == "ACTIVE" and server["id"] not in logins:
                logins[server["id"]] = asyncio.create_task(log_in(server))
    await asyncio.gather(*logins.values())


async def down(cloud):
    nova = cloud.compute
    left = servers(nova)
    await asyncio.gather(*(asyncio.to_thread(nova.delete, f"/servers/{server['id']}") for server in left))
    while left:
        await asyncio.sleep(1)
        left = servers(nova)


if __name__ == "__main__":
    with openstack.connect() as connection:
        asyncio.run(up(connection, int(sys.argv[2]), sys.argv[3]) if sys.argv[1] == "up" else down(connection))
