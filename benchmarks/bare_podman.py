"""The floor for Podman: only the API calls and the logins, with no file, state or checks.

bare_podman.py up COUNT KEY | down
"""

import asyncio
import json
import os
import sys
import tarfile
from pathlib import Path

import aiohttp

API = "http://podman/v4.0.0/libpod"
NAME = "encamp-bench-bare"


async def call(session, method, path, **content):
    async with session.request(method, API + path, raise_for_status=True, **content) as response:
        data = await response.read()
    return json.loads(data) if data else None


def key_archive(key):
    public, entry = Path(f"{key}.pub").read_bytes(), tarfile.TarInfo(".ssh/authorized_keys")
    entry.size, entry.mode = len(public), 0o600
    return entry.tobuf() + public + bytes(-len(public) % tarfile.BLOCKSIZE)


async def up(session, count, key):
    import asyncssh

    options = asyncssh.SSHClientConnectionOptions(
        username="root", client_keys=[key], known_hosts=None, agent_path=None, config=None
    )
    archive = key_archive(key)
    await call(session, "POST", "/networks/create", json={"name": NAME, "dns_enabled": True})

    async def one(number):
        body = {
            "name": f"{NAME}-{number}",
            "image": os.environ["TESTBED_SYSTEMD_IMAGE"],
            "labels": {NAME: "true"},
            "systemd": "true",
            "netns": {"nsmode": "bridge"},
            "Networks": {NAME: {}},
        }
        path = "/containers/" + (await call(session, "POST", "/containers/create", json=body))["Id"]
        await call(session, "PUT", f"{path}/archive?path=/root", data=archive)
        await call(session, "POST", f"{path}/start")
        address = (await call(session, "GET", f"{path}/json"))["NetworkSettings"]["Networks"][NAME]["IPAddress"]
        while True:
            try:
                async with asyncssh.connect(address, options=options, config=None) as connection:
                    return await connection.run("exit 0", check=True)
            except (OSError, asyncssh.Error):
                await asyncio.sleep(0.1)

    async with asyncio.timeout(600):
        await asyncio.gather(*map(one, range(int(count))))


async def down(session):
    filters = json.dumps({"label": [NAME]})
    listed = await call(session, "GET", "/containers/json", params={"all": "true", "filters": filters})
    await asyncio.gather(
        *(call(session, "DELETE", f"/containers/{each['Id']}?force=true&timeout=0") for each in listed)
    )
    await call(session, "DELETE", f"/networks/{NAME}")


async def main(command, *arguments):
    connector = aiohttp.UnixConnector(os.environ["TESTBED_PODMAN_SOCKET"], limit=0)
    async with aiohttp.ClientSession(connector=connector) as session:
        await {"up": up, "down": down}[command](session, *arguments)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
