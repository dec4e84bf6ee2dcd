"""The floor for Kubernetes: it posts pods and watches them, with no file, state or checks.

bare_kubernetes.py up COUNT | down
"""

import asyncio
import base64
import json
import os
import ssl
import sys
import tempfile
from pathlib import Path

import aiohttp
import yaml

NAME = "encamp-bench-bare"
PODS = "/api/v1/namespaces/default/pods"


def pod(number):
    container = {"name": "machine", "image": os.environ["TESTBED_K8S_SSHD_IMAGE"], "stdin": True}
    spec = {"restartPolicy": "Never", "terminationGracePeriodSeconds": 1, "automountServiceAccountToken": False}
    return {
        "metadata": {"name": f"{NAME}-{number}", "labels": {NAME: "true"}},
        "spec": {"containers": [container], **spec},
    }


async def call(session, method, **content):
    async with session.request(method, PODS, **content) as response:
        return await response.json()


async def watch_until(session, names, is_done, **query):
    async with session.get(PODS, params={"labelSelector": NAME, "watch": "true", **query}) as response:
        while names:
            event = json.loads(await response.content.readline())
            if is_done(event):
                names.discard(event["object"]["metadata"]["name"])


def is_ready(event):
    conditions = event["object"]["status"].get("conditions", ())
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)


async def up(session, count):
    made = await asyncio.gather(*(call(session, "POST", json=pod(number)) for number in range(int(count))))
    await watch_until(session, {each["metadata"]["name"] for each in made}, is_ready)


async def down(session):
    doomed = await call(session, "DELETE", params={"labelSelector": NAME})
    names, since = {each["metadata"]["name"] for each in doomed["items"] or ()}, doomed["metadata"]["resourceVersion"]
    await watch_until(session, names, lambda event: event["type"] == "DELETED", resourceVersion=since)


async def main(command, *arguments):
    config = yaml.safe_load(Path(os.environ["KUBECONFIG"]).read_text())
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    tls = ssl.create_default_context(cadata=base64.b64decode(cluster["certificate-authority-data"]).decode())
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(b"".join(map(base64.b64decode, user.values())))
        tls.load_cert_chain(file.name)
    connector = aiohttp.TCPConnector(ssl=tls)
    async with aiohttp.ClientSession(cluster["server"], connector=connector, raise_for_status=True) as session:
        await {"up": up, "down": down}[command](session, *arguments)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
