"""Writes YAML."""

from __future__ import annotations

from typing import Any

import yaml


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: Any) -> bool:
        return True


class _AnsibleDumper(_Dumper):
    """Marks text that looks like a template, so that Ansible takes it as data (rule 12)."""


def _represent_text(dumper: Any, text: str) -> Any:
    if any(opening in text for opening in ("{{", "{%", "{#")):
        return dumper.represent_scalar("!unsafe", text, style='"')
    return dumper.represent_str(text)


_AnsibleDumper.add_representer(str, _represent_text)


def dump(data: Any, *, for_ansible: bool = False) -> str:
    dumper = _AnsibleDumper if for_ansible else _Dumper
    return yaml.dump(data, Dumper=dumper, sort_keys=False, width=2**20, allow_unicode=True)
