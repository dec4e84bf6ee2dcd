"""A state in memory, which is quick to write and to copy. `crashes` is what exercises the real one."""

import itertools
import json
from dataclasses import asdict, dataclass

from encamp.records import EnvironmentRecord, Record

_SCOPES = itertools.count()


@dataclass
class _Lock:
    held: set
    name: tuple

    def acquire(self, purpose):
        if self.name in self.held:
            return False
        self.held.add(self.name)
        return True

    def release(self):
        self.held.discard(self.name)

    def holder(self):
        return "a process" if self.name in self.held else None


class MemoryStore:
    """The part of `Store` that environments without a lease use. Rows are JSON, as they are there."""

    def __init__(self, home, store_id):
        self.home, self.id = home, store_id
        self.lock_scope = str(next(_SCOPES))
        self.locks = set()
        self.on_step = lambda: None
        self.on_write = lambda environment: None
        self._environments = {}  # by id
        self._records = {}  # by the environment's id, and then by key

    def copy(self):
        """As `cp -a`: the same id and rows, and nobody holds a lock."""
        copied = MemoryStore(self.home, self.id)
        copied._environments = dict(self._environments)
        copied._records = {whose: dict(rows) for whose, rows in self._records.items()}
        return copied

    def lock(self, owner, name, role="writer"):
        return _Lock(self.locks, (owner, name, role))

    def environments(self, **equal):
        rows = (row for columns, row in self._environments.values() if equal.items() <= columns.items())
        return [EnvironmentRecord(**json.loads(row)) for row in rows]

    def environment(self, owner, name):
        return next(iter(self.environments(owner=owner, name=name)), None)

    def names(self, owner, after, limit, *, ended):
        known = self.environments(owner=owner)
        return sorted((owner, each.name) for each in known if ended or each.status != "down" or self.records(each.id))

    def records(self, environment):
        return {key: Record(**json.loads(row)) for key, row in self._records.get(environment, {}).items()}

    def files(self, environment):
        return {}

    def logs(self, environment):
        return []

    def leases(self, begun_by=None, or_with_status=()):
        return [each for each in self.environments() if each.status in or_with_status]

    def claim(self, environment):
        self.on_step()
        if environment.epoch == 0:
            for ended in self.environments(owner=environment.owner, name=environment.name):
                assert ended.status == "down"
                self.forget(ended)
        environment.epoch += 1
        stored = self.environments(id=environment.id)
        row = stored[0] if stored else environment
        row.epoch = environment.epoch
        self._put(row)
        self.on_step()

    def write(self, environment, batch):
        self.on_step()
        if batch.environment:
            self._put(environment)
        rows = self._records.setdefault(environment.id, {})
        for key, record in batch.records.items():
            rows.pop(key, None)
            if record:
                rows[key] = _row(record)
        if batch.environment:
            self.on_write(environment)
        self.on_step()

    def forget(self, environment):
        del self._environments[environment.id]
        self._records.pop(environment.id, None)

    def _put(self, environment):
        columns = {"id": environment.id, "owner": environment.owner, "name": environment.name}
        columns["status"] = environment.status
        self._environments[environment.id] = (columns, _row(environment))


def _row(value):
    return json.dumps({name: getattr(value, name) for name in value.__slots__}, default=asdict)
