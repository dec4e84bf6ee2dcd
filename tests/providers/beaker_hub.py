"""A stand-in for a Beaker server, on loopback. tests/real/beaker holds it against the real `bkr` and mrack.

It installs nothing: a job moves one status on each time that it is looked at.
"""

import json
import re
import secrets
import threading
import time
import xmlrpc.client
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from xml.etree import ElementTree
from xml.etree.ElementTree import SubElement

PASSWORD = r"s3cret\t #1"
DISTROS = [
    {"name": "Fedora-42", "family": "Fedora42", "variant": "Server", "arch": "x86_64", "tag": "RELEASED"},
    {"name": "CentOS-Stream-9-20260101.0", "family": "CentOS9", "variant": "BaseOS", "arch": "x86_64", "tag": "RC-0.1"},
    {"name": "rhel-8.8", "family": "RHEL8", "variant": "Server", "arch": "x86_64", "tag": "RELEASED"},
]
OVER = ("Completed", "Cancelled", "Aborted")
_NEXT = {"New": "Installing", "Installing": "Reserved"}
_ANONYMOUS = {"taskactions.to_xml", "distrotrees.filter", "jobs.filter"}


class RefusedError(Exception):
    pass


def _like(pattern, text):
    return re.fullmatch(re.escape(pattern).replace("%", ".*").replace("_", "."), text, re.DOTALL | re.IGNORECASE)


def _fits(element, distro):
    if element.get("value") is None:
        return (any if element.tag == "or" else all)(_fits(child, distro) for child in element)
    has = distro[element.tag.removeprefix("distro_")]
    return _like(element.get("value"), has) if element.get("op") == "like" else has == element.get("value")


class Job:
    def __init__(self, number, xml, user):
        self.number, self.id, self.xml, self.submitter = number, f"J:{number}", xml, user
        self.top = ElementTree.fromstring(xml)
        self.recipe = self.top.find("recipeSet/recipe")
        self.owner, self.whiteboard = self.top.get("user", user), self.top.findtext("whiteboard")
        self.status, self.result, self.system, self.said, self.end = "New", "New", None, None, None
        self.distro, self.cancelled = None, False

    @property
    def seconds_left(self):
        return self.end - time.time()

    def advance(self, system, fate):
        if self.status in OVER:
            return
        if self.cancelled or (self.status == "Reserved" and self.seconds_left <= 0):
            self.status = "Completed" if self.status == "Reserved" else "Cancelled"
        elif self.status == "New" and fate == "queue":
            pass
        elif self.status == "New" and fate == "no system":
            self.status, self.result = "Aborted", "Warn"
            self.said = f"Recipe ID {self.number + 500} does not match any systems"
        elif self.status in _NEXT:
            self.status, self.system = _NEXT[self.status], system
            if self.status == "Reserved":
                self.end = time.time() + int(self.recipe.find("reservesys").get("duration"))
                self.result, self.said = ("Fail", "Installation failed") if fate == "bad install" else ("Pass", None)

    def report(self):
        top = ElementTree.fromstring(self.xml)
        top.attrib |= {"id": str(self.number), "status": self.status, "result": self.result}
        top.find("whiteboard").text = self.whiteboard
        recipe = top.find("recipeSet/recipe")
        recipe.attrib |= {**top.attrib, "id": str(self.number + 500), "job_id": str(self.number), "distro": self.distro}
        if self.system:
            recipe.set("system", self.system)
        if self.said:
            SubElement(SubElement(recipe.find("task"), "results"), "result", result=self.result).text = self.said
        return ElementTree.tostring(top, "unicode")


class Hub:
    """Its users are alice and bob, and each may submit for the other."""

    def __init__(self, tls=None):
        self.jobs, self.calls, self.sessions = [], [], {}
        self.fates = {}  # by job number: "queue", "no system" or "bad install"
        self.system = "192.0.2.{}"  # with the job's number
        # By method, each used once. It runs when the call has arrived or is done. After that, the reply is lost.
        self.before, self.after = {}, {}
        self.check_ticket = None
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.hub = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://localhost:{self._server.server_port}/bkr"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def config(self, **more):
        settings = {"HUB_URL": self.url, "AUTH_METHOD": "password", "USERNAME": "alice", "PASSWORD": PASSWORD, **more}
        return "".join(f'{name} = "{value}"\n' for name, value in settings.items())

    @property
    def held(self):
        """The jobs that have a machine, or will get one."""
        return [job for job in self.jobs if job.status not in OVER and not job.cancelled]

    def job(self, job_id):
        for job in self.jobs:
            if job.id == job_id:
                return job
        raise RefusedError(f"Invalid {job_id.replace(':', ' ')}")

    def answer(self, method, user, arguments):
        self.calls.append(method)
        self.before.pop(method, lambda: None)()
        if not (user or method in _ANONYMOUS or method.startswith("auth.login")):
            raise RefusedError("Anonymous access denied")
        with self._lock:
            return getattr(self, method.replace(".", "_"))(user, *arguments)

    def auth_login_password(self, _, name, password, proxy=None):
        if name not in ("alice", "bob") or password != PASSWORD:
            raise RefusedError("Invalid username or password")
        return proxy or name

    def auth_login_oauth2(self, _, token):
        return self.auth_login_password(None, "alice", token)

    def auth_login_krbv(self, _, ticket, proxy=None):
        return proxy or self.check_ticket(ticket)

    def auth_who_am_i(self, user):
        return {"username": user, "email_address": f"{user}@example.test"}

    def distrotrees_filter(self, _, filters):
        wanted = ElementTree.fromstring(f"<and>{filters['xml']}</and>")
        return [{"distro_name": each["name"]} for each in DISTROS if _fits(wanted, each)][: filters.get("limit")]

    def jobs_upload(self, user, xml, ignore_missing_tasks=False):
        job = Job(len(self.jobs) + 1, xml, user)
        job.distro = next((each["name"] for each in DISTROS if _fits(job.recipe.find("distroRequires"), each)), None)
        if job.distro is None:
            raise RefusedError("No distro tree matches Recipe")
        for task in job.recipe.iter("task"):
            if task.find("fetch") is None and not task.get("name").startswith("/distribution/"):
                raise RefusedError(f"Invalid task(s): {task.get('name')}")
        self.jobs.append(job)
        return job.id

    def jobs_filter(self, user, filters):
        if filters.get("mine") and not user:
            raise RefusedError("You need to be authenticated to use this filter")
        owners = {filters.get("owner"), user if filters.get("mine") else None} - {None}
        return [
            job.id
            for job in reversed(self.jobs)
            if (not owners or job.owner in owners)
            and _like(f"%{filters.get('whiteboard') or ''}%", job.whiteboard)
            and filters.get("is_finished") in (None, job.status in OVER)
        ]

    def taskactions_to_xml(self, _, job_id, clone=False, bare=True, logs=True):
        job = self.job(job_id)
        job.advance(self.system.format(job.number), self.fates.get(job.number))
        return job.report()

    def taskactions_stop(self, user, job_id, how, message):
        assert how == "cancel"
        self._own(user, job_id).cancelled = True

    def recipes_extend(self, _, recipe_id, seconds):
        job = self.job(f"J:{recipe_id - 500}")
        if job.status != "Reserved":
            raise RefusedError(f"No watchdog exists for recipe {recipe_id}")
        job.end = time.time() + seconds
        return seconds

    def jobs_patch(self, user, job_id, whiteboard):
        self._own(user, job_id).whiteboard = whiteboard

    def _own(self, user, job_id):
        job = self.job(job_id)
        if user not in (job.owner, job.submitter):
            raise RefusedError(f"You don't have permission to change {job_id}")
        return job


class _Handler(BaseHTTPRequestHandler):
    @property
    def _user(self):
        token = re.search(r"beaker_auth_token=(\w+)", self.headers.get("Cookie", ""))
        return token and self.server.hub.sessions.get(token[1])

    def _body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def do_POST(self):
        hub, headers = self.server.hub, {"Content-Type": "text/xml"}
        arguments, method = xmlrpc.client.loads(self._body())
        if self.path != "/bkr/client/":
            return self._reply(method, 404)
        try:
            answer = (hub.answer(method, self._user, arguments),)
            if method.startswith("auth.login"):
                token = secrets.token_hex(8)
                hub.sessions[token] = answer[0]
                headers["Set-Cookie"] = f"beaker_auth_token={token}; Path=/"
        except RefusedError as error:
            answer = xmlrpc.client.Fault(1, f"<class 'bkr.common.bexceptions.BX'>:{error}")
        return self._reply(method, 200, xmlrpc.client.dumps(answer, methodresponse=True, allow_none=True), headers)

    def do_PATCH(self):
        arguments = (f"J:{self.path.removeprefix('/bkr/jobs/')}", json.loads(self._body())["whiteboard"])
        try:
            self.server.hub.answer("jobs.patch", self._user, arguments)
        except RefusedError:
            return self._reply("jobs.patch", 403 if self._user else 401)
        return self._reply("jobs.patch", 200, "{}")

    def _reply(self, method, status, text="", headers=None):
        if method in self.server.hub.after:
            self.server.hub.after.pop(method)()
            return
        self.send_response(status)
        for name, value in {**(headers or {}), "Content-Length": len(text.encode())}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass
