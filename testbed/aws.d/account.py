"""One account: moto's state for it, how it is to misbehave, and what it has been asked."""

import heapq
import itertools
import time
from dataclasses import dataclass, field
from datetime import datetime

from moto.ec2.models import ec2_backends
from moto.ec2.models.amis import Ami

REGION = "eu-west-1"
DEBIAN = "ami-03cf127a"
_AMAZON = {"owner_id": "137112412989", "owner_alias": "amazon"}
_IMAGES = {
    DEBIAN: ("debian-12-20250601", 2025, {"tags": {"os": "debian-12"}}),
    "ami-0000000d": ("debian-12-20240101", 2024, {"tags": {"os": "debian-12"}}),
    "ami-0000000a": ("debian-12-arm64", 2026, {"architecture": "arm64"}),
    "ami-0000000e": ("debian-12-20990101", 2099, {"owner_id": "999999999999"}),
    "ami-0000000f": ("windows-2025", 2025, {**_AMAZON, "platform": "windows", "root_device_name": "/dev/sda1"}),
}


class RefusalError(Exception):
    def __init__(self, code, message, status=400):
        super().__init__(message)
        self.code, self.status = code, status


@dataclass
class Behaviour:
    latency: float = 0.0  # seconds that each call takes
    lag: float = 0.0  # seconds for which something new is missing from listings, and its id is not found
    unlisted: list = field(default_factory=list)  # the starts of ids that listings by tag leave out
    mounted: bool = False  # a running machine holds up a detach, unless that is forced
    transition: float = 0.0  # seconds spent pending, stopping, shutting-down, creating, attaching ...
    page: int = 1000  # the most items in one answer
    rate: float = 0.0  # calls a second, past a burst of as many; then RequestLimitExceeded
    addresses: int = 5  # the quota of Elastic IPs
    reason: str = ""  # the StateReason that TerminateInstances leaves, to play EC2 ending an instance itself
    tasks_fail: bool = False  # a root volume replacement ends as failed
    keeps_snapshots: bool = False  # DeregisterImage deletes none, and succeeds all the same
    # Each {"room": N} with any of "type", "zone" and "spot". With "late", the launch is accepted and then ended.
    capacity: list = field(default_factory=list)
    # Each {"action": NAME} spoils "times" calls (1) after the first "skip" (0). It answers with "code" and
    # "status", having done the work if "done". With "hold" it does the work and never answers.
    faults: list = field(default_factory=list)


class Account:
    def __init__(self, number):
        self.number = number
        self.behaviour = Behaviour()
        self.ec2 = ec2_backends[number][REGION]
        self.calls = []
        self.held = 0
        self.hidden = set()  # the ids and key names that have not spread through EC2 yet
        self.states = {}  # by id, where moto has no such state of its own
        self.tokens = {}  # by ClientToken: the request and its answer
        self.tasks = []  # to replace root volumes
        self.roots = {}  # by instance: the root volumes that it has had, and their snapshots
        self.pages = {}  # by NextToken: the rest of a listing
        self._due, self._order = [], itertools.count()
        self._allowance, self._refilled = float("inf"), 0.0
        for image, (name, year, more) in _IMAGES.items():
            usual = {"architecture": "x86_64", "root_device_type": "ebs", "root_device_name": "/dev/xvda"}
            made = Ami(self.ec2, image, name=name, creation_date=datetime(year, 6, 1), public=True, **usual | more)
            self.ec2.amis[image] = made
        self.ec2.volumes.clear()  # moto leaves one behind for each image

    def later(self, seconds, change):
        heapq.heappush(self._due, (time.monotonic() + seconds, next(self._order), change))

    def catch_up(self):
        while self._due and self._due[0][0] <= time.monotonic():
            heapq.heappop(self._due)[2]()

    def hide(self, name):
        self.hidden.add(name)
        self.later(self.behaviour.lag, lambda: self.hidden.discard(name))

    def pass_through(self, name, state):
        self.states[name] = state
        self.later(self.behaviour.transition, lambda: self.states.pop(name, None))

    def throttle(self):
        if rate := self.behaviour.rate:
            now = time.monotonic()
            self._allowance, self._refilled = min(rate, self._allowance + (now - self._refilled) * rate), now
            if self._allowance < 1:
                raise RefusalError("RequestLimitExceeded", "Request limit exceeded.", 503)
            self._allowance -= 1

    def fault_for(self, action):
        for fault in self.behaviour.faults:
            if fault["action"] == action and fault.get("times", 1):
                counter = "skip" if fault.get("skip") else "times"
                fault[counter] = fault.get(counter, 1) - 1
                return fault if counter == "times" else {}
        return {}

    def alive(self):
        return [instance for instance in self.ec2.all_instances() if instance.state != "terminated"]
