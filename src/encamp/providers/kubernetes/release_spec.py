"""An entry of `releases` as a spec, and a spec as helm's words and files."""

from __future__ import annotations

import base64
import json
import re
from typing import Any, NotRequired, TypedDict

from encamp.provider import Declared, LoadedRelease, Request, Resource, SettingError, digest, is_pending

TIMEOUT = 600.0
MARGIN = 5.0
_LONGEST_NAME = 53
_DNS_LABEL = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"
_USED = re.compile(r"(?<!\$)\$\{((?:networks|volumes|releases)\.[^}]+)\.\w+\}")
# JSON lets these stand as they are, and helm, which reads it as YAML, does not.
_UNFIT_FOR_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


class ReleaseSpec(TypedDict):
    name: str | None
    namespace: str | None
    chart: dict[str, str] | str  # its files in base64, or where helm finds it
    repository: str | None
    version: str | None
    values_files: list[str]  # their texts
    values: dict[str, Any]
    wait: bool
    timeout: float | None
    # For the resource driver alone:
    set_files: NotRequired[dict[str, str]]  # texts, by the key of the value that each is
    adds_values: NotRequired[str]  # the request that lays its values over the last revision's


def resource(declared: Declared[LoadedRelease]) -> Resource:
    release = declared.settings
    if not release.chart:
        raise SettingError("chart", "a release needs one; name a folder, an archive or an oci:// address")
    spec: ReleaseSpec = {
        "name": release.name,
        "namespace": release.namespace,
        "chart": release.files or release.chart,
        "repository": release.repository,
        "version": release.version,
        "values_files": [declared.read(path, "values_files") for path in release.values_files],
        "values": release.values,
        "wait": release.wait,
        "timeout": release.timeout,
    }
    check_names(release.name, release.namespace)
    # An operator must outlive what it looks after, and a claim the pods that mount it.
    uses = [*(f"releases.{name}" for name in release.needs), *_USED.findall(json.dumps(release.values))]
    return Resource(declared.key, "release", spec, tuple(dict.fromkeys(uses)))


def is_name(name: str) -> bool:
    return len(name) <= _LONGEST_NAME and bool(re.fullmatch(rf"{_DNS_LABEL}(\.{_DNS_LABEL})*", name))


def check_names(name: str | None, namespace: str | None) -> None:
    if name and not (is_pending(name) or is_name(name)):
        raise SettingError(
            "name", f"{name[:80]!r} cannot name a release; use up to 53 lower-case letters, digits and '-'"
        )
    if namespace and not (is_pending(namespace) or (len(namespace) <= 63 and re.fullmatch(_DNS_LABEL, namespace))):
        fix = "use up to 63 lower-case letters, digits and '-'"
        raise SettingError("namespace", f"{namespace[:80]!r} cannot be a namespace; {fix}")


def name_for(request: Request[ReleaseSpec]) -> str:
    """Returns a release's name, by default ENVIRONMENT-KEY.

    It has no token, so that the next `up` finds what the chart has kept.
    """
    usual = request.name.removesuffix(f"-{request.token}")
    return request.spec["name"] or (
        usual if len(usual) < 52 else f"{usual[:43].rstrip('-')}-{digest(request.name)[:8]}"
    )


def fingerprint(request: Request[ReleaseSpec]) -> str:
    """Digests all that bears on the release's objects. The token keeps it from giving away a value."""
    spec = {key: value for key, value in request.spec.items() if value and key not in ("wait", "timeout")}
    return digest([request.token, spec])[:32]


def helm_timeout(seconds: float | None) -> str:
    """A little less than the reconciler's, so that helm can say why and mark its record."""
    seconds = seconds or TIMEOUT
    return f"--timeout={max(seconds - MARGIN, seconds / 2):.1f}s"


def chart_and_values(spec: ReleaseSpec, name: str) -> tuple[list[str], dict[str, bytes]]:
    """The last words of a helm command that renders the chart, and the files that they name."""
    chart, repository, words = spec["chart"], spec["repository"], []
    files: dict[str, bytes] = {}
    if isinstance(chart, dict):
        files = {f"chart/{path}": base64.b64decode(content) for path, content in chart.items()}
        chart = "./chart" if "Chart.yaml" in chart else f"./{next(iter(files))}"
    elif repository and repository.startswith(("http://", "https://")):
        words.append(f"--repo={repository}")
    elif repository:
        chart = f"{repository.rstrip('/')}/{chart}"
    if spec["version"]:
        words.append(f"--version={spec['version']}")
    own = _UNFIT_FOR_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", json.dumps(spec["values"], ensure_ascii=False))
    for number, text in enumerate([*spec["values_files"], own], 1):
        files[f"values-{number}.yaml"] = text.encode()
        words.append(f"--values=values-{number}.yaml")
    for number, (key, text) in enumerate(spec.get("set_files", {}).items(), 1):
        files[f"value-{number}"] = text.encode()
        words.append(f"--set-file={key}=value-{number}")
    return [*words, "--", name, chart], files
