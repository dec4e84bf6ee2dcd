"""Runs one `checkReady` or `getOutputs` script. Only the sandbox starts this, and its names are the scripts' interface.

It reads its job from standard input, and prints the result as an event for `Transcript`.
"""

# ruff: noqa: N815 (the scripts' names)
from __future__ import annotations

import base64
import json
import resource
import sys
import traceback
from collections import deque
from types import SimpleNamespace
from typing import Any

from encamp.playbooks import overuse

Object = dict[str, Any]


class Objects:
    def __init__(self, objects: list[Object]) -> None:
        self._objects = objects

    def get(self, group: str, kind: str, name: str, namespace: str | None = None) -> tuple[bool, Object | None]:
        for each in self.filter_by_kind(group, kind)._objects:
            if (each["metadata"]["name"], each["metadata"].get("namespace")) == (name, namespace):
                return True, each
        return False, None

    def get_by_labels(self, **labels: str) -> list[Object]:
        """Returns the objects that have any of these labels."""
        return [each for each in self._objects if labels.items() & each["metadata"].get("labels", {}).items()]

    def filter_by_kind(self, group: str, kind: str) -> Objects:
        return Objects([each for each in self._objects if (each["apiVersion"], each["kind"]) == (group, kind)])

    getByLabels, filterByKind = get_by_labels, filter_by_kind


class Releases:
    def __init__(self, releases: list[Object]) -> None:
        self._releases = releases

    def get(self, name: str, namespace: str) -> tuple[bool, SimpleNamespace | None]:
        for each in self._releases:
            if (each["info"]["name"], each["info"]["namespace"]) == (name, namespace):
                return True, SimpleNamespace(info=each["info"], objects=Objects(each["objects"]))
        return False, None


class ResultBuilder:
    """The last verdict wins, and none means that all is well."""

    def __init__(self) -> None:
        self.is_waiting = False
        self.reason: str | None = None
        self.outputs: dict[str, Any] = {}

    def ready(self) -> ResultBuilder:
        self.is_waiting, self.reason = False, None
        return self

    def not_ready(self) -> ResultBuilder:
        self.is_waiting, self.reason = True, None
        return self

    def failed(self, reason: object) -> ResultBuilder:
        self.is_waiting, self.reason = False, str(reason)
        return self

    def is_ready(self) -> bool:
        return not self.is_waiting and self.reason is None

    def has_failed(self) -> tuple[bool, str | None]:
        return self.reason is not None, self.reason

    def set_output(self, output_name: str, output_value: Any) -> None:
        self.outputs[str(output_name)] = output_value

    def decode(self, encoded_value: str | None, encoding: str = "utf-8") -> str | None:
        return None if encoded_value is None else base64.b64decode(encoded_value).decode(encoding)

    success, notReady, setOutput = ready, not_ready, set_output


def _run(job: Object, result: ResultBuilder, log: deque[str]) -> None:
    names: dict[str, Any] = {}
    exec(compile(job["text"], job["name"], "exec"), names)
    if job["function"] not in names:
        raise NameError(f"it must define {job['function']}(keg, props, resultBuilder, log)")
    keg = SimpleNamespace(objects=Objects(job["objects"]), helm_releases=Releases(job["releases"]))
    names[job["function"]](keg, job["props"], result, SimpleNamespace(entry=lambda msg: log.append(str(msg))))
    json.dumps(result.outputs, allow_nan=False, ensure_ascii=False).encode()  # what no result could hold


def main() -> None:
    job, result, log = json.load(sys.stdin), ResultBuilder(), deque[str](maxlen=100)
    overuse.restrain(job["limits"])
    resource.setrlimit(resource.RLIMIT_AS, (job["memory"], job["memory"]))
    try:
        _run(job, result, log)
    except BaseException as error:  # a script can raise anything
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == job["name"]]
        said = f"it takes more than {job['memory'] // 2**20} MiB" if isinstance(error, MemoryError) else error
        result = ResultBuilder().failed(f"{f'line {lines[-1]}: ' if lines else ''}{type(error).__name__}: {said}")
    outcome = {"is_waiting": result.is_waiting, "reason": result.reason, "outputs": result.outputs, "log": list(log)}
    print("\n" + json.dumps({"event": "ok", "outputs": outcome}), file=sys.__stdout__, flush=True)


if __name__ == "__main__":
    main()
