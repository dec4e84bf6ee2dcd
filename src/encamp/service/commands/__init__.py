"""The commands that users can give. A server offers every one that is in this folder."""

from __future__ import annotations

import importlib
import inspect
import pkgutil
from typing import Any

from encamp.service.command import Command


def all_commands() -> dict[str, type[Command[Any]]]:
    """Returns every command by its action."""
    commands = []
    for found in pkgutil.iter_modules(__path__, f"{__name__}."):
        for value in vars(importlib.import_module(found.name)).values():
            if isinstance(value, type) and issubclass(value, Command) and value.__module__ == found.name:
                commands.append(value)
    return {each.action: each for each in commands if not inspect.isabstract(each)}
