"""Servers and workers as real processes, each with a state folder of its own, as if on its own machine."""

import base64
import json
import os
import re
import secrets
import subprocess
import time
import urllib.error
import urllib.request
from collections import Counter
from contextlib import ExitStack, closing, contextmanager

from encamp.store import tables
from encamp.store.server_tables import requests
from encamp.store.store import Store
from encamp.testing._cloud import MemoryCloud
from tests.real.postgres.bed import new_database
from tests.real.scale_out.cloud import CloudServer
from tests.support import ENCAMP, ROOT, eventually

SECRET = "hunter2-hunter2"
PATIENCE = 800  # only ends a hang
RESOURCES = 3
_AS_A_DAEMON = ("setsid", "setpriv", "--pdeathsig", "KILL")  # which still ends with the test, even if frozen
FILE = """
defaults: {provider: lab}
networks: {lan: {cidr: 10.0.0.0/24}}
machines:
  node: {count: 2, networks: [lan], ready: none, environment: {WORD: "${secret.WORD}"}}
"""


@contextmanager
def fleet_in(folder, weather, *, servers=1, workers=4, flags=()):
    with ExitStack() as stack:
        url = stack.enter_context(new_database())
        cloud = stack.enter_context(closing(CloudServer(MemoryCloud(weather=weather))))
        fleet = stack.enter_context(closing(Fleet(folder, url, cloud, flags)))
        fleet.start(servers, workers)
        yield fleet


class Fleet:
    def __init__(self, folder, url, cloud, flags):
        self.folder, self.cloud, self._flags = folder, cloud, flags
        self.workers, self.urls, self._processes = [], [], []
        self.temporal = os.environ["TESTBED_TEMPORAL"]
        (plugin := folder / "shared-0.dist-info").mkdir()
        (plugin / "METADATA").write_text("Name: shared\nVersion: 0\n")
        (plugin / "entry_points.txt").write_text(
            f"[encamp.providers]\nshared = {CloudServer.__module__}:SharedProvider"
        )
        settings = {"providers": {"lab": {"type": "shared", "url": cloud.url}}}
        (folder / "server.yaml").write_text(json.dumps(settings))
        (folder / "key").write_bytes(base64.b64encode(os.urandom(32)))
        self.store = Store(folder / "watcher", url, folder / "key")
        self._environ = {
            **{name: value for name, value in os.environ.items() if not name.startswith(("ENCAMP_", "TEMPORAL_"))},
            "PYTHONPATH": f"{folder}{os.pathsep}{ROOT}",
            "XDG_CONFIG_HOME": str(folder),
            "ENCAMP_DATABASE": url,
            "ENCAMP_KEY_FILE": str(folder / "key"),
        }

    def start(self, servers, workers):
        started = [self._spawn("serve", "--listen", "127.0.0.1:0") for _ in range(servers)]
        for _ in range(workers):
            self.add_worker()
        command = [ENCAMP, "token", "create", "--owner", "ann"]
        environ = {**self._environ, "ENCAMP_HOME": str(self.folder / "operator")}
        self._token = subprocess.check_output(command, env=environ, text=True, stderr=subprocess.DEVNULL).strip()
        self.urls = [self.said(server, r"listening on (http://[\d.:]+)")[1] for server in started]
        for worker in self.workers:
            self.said(worker, "worker started")

    def _spawn(self, *words):
        home = self.folder / f"{words[0]}-{len(self._processes)}"
        command = [ENCAMP, *words, "--temporal", self.temporal, "--config", self.folder / "server.yaml"]
        with (log := home.with_suffix(".log")).open("w") as output:
            environ = {**self._environ, "ENCAMP_HOME": str(home)}
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            process = subprocess.Popen([*_AS_A_DAEMON, *command], env=environ, **streams)
        process.log = log
        self._processes.append(process)
        return process

    def add_worker(self):
        self.workers.append(self._spawn("worker", *self._flags))

    def said(self, process, pattern):
        def look():
            assert process.poll() is None, process.log.read_text()
            return re.search(pattern, process.log.read_text())

        return eventually(look, PATIENCE)

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()
        self.store.close()

    def up(self, name, file=FILE, **more):
        self._ask("PUT", name, {"action": "up", "file": file, "env": {"WORD": SECRET}, **more})

    def down(self, name):
        self._ask("DELETE", name, None)

    def _ask(self, method, name, body):
        headers = {
            "Authorization": f"Bearer {self._token}",
            "Content-Type": "application/json",
            "Idempotency-Key": secrets.token_hex(8),
        }

        def accepted():
            url = f"{secrets.choice(self.urls)}/api/v1/environments/{name}"
            request = urllib.request.Request(url, body and json.dumps(body).encode(), headers, method=method)
            try:
                with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=PATIENCE):
                    return True
            except urllib.error.HTTPError as error:
                status, said = error.code, error.read()
            assert status == 503, said
            return False

        eventually(accepted, PATIENCE)

    def rows(self, query):
        return self.store.read(lambda connection: connection.execute(query).all())

    def finish(self):
        """Waits for every operation, and asserts that all have succeeded."""
        unfinished = requests.select().with_only_columns(requests.c.id).where(requests.c.finished.is_(None)).limit(1)
        eventually(lambda: time.sleep(0.15) or not self.rows(unfinished), PATIENCE)
        failed = self.rows(requests.select().where(requests.c.status != "succeeded"))
        assert not failed, [
            (each.name, self.store.sealer.open_fields(each.outcome, f"request/{each.id}")) for each in failed
        ]

    def writers(self):
        """How many environments each worker is changing, by pid."""
        held = self.rows(tables.locks.select().where(tables.locks.c.name.endswith("+writer")))
        return Counter(int(re.search(r"pid (\d+)", row.holder)[1]) for row in held)
