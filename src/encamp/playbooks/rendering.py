"""Renders users' templates in Jinja's sandbox. Only a job's process calls this, so a runaway one can be ended."""

from __future__ import annotations

import os
import resource
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import jinja2
from jinja2.sandbox import SandboxedEnvironment

from encamp.spec.syntax import as_text

_MOST_MEMORY = 2**30
_MARKED = {
    "variable_start_string": "!{{",
    "variable_end_string": "}}!",
    "block_start_string": "!{%",
    "block_end_string": "%}!",
}


class RenderingError(Exception):
    pass


def render_all(templates: Mapping[str, str], context: Mapping[str, Any], marked: bool = False) -> dict[str, str]:
    """Undefined names are empty. `marked` templates are written with `!{{ }}!` and `!{% %}!`."""
    delimiters: dict[str, Any] = _MARKED if marked else {}
    environment = SandboxedEnvironment(
        undefined=jinja2.ChainableUndefined,
        keep_trailing_newline=True,
        extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols"],
        **delimiters,
    )
    rendered = {}
    for name, text in templates.items():
        try:
            with _bounded():
                rendered[name] = environment.from_string(text).render(context)
        except Exception as error:  # a template can raise anything that an operator or a filter can
            line = f":{error.lineno}" if isinstance(error, jinja2.TemplateSyntaxError) else ""
            cause = "it takes more than 1 GiB" if isinstance(error, MemoryError) else error
            raise RenderingError(f"cannot render {name}{line}: {cause}") from None
    return rendered


def render_folder(folder: Path, context: Mapping[str, Any]) -> None:
    """Each text file, in place."""
    files = {os.path.relpath(file, folder.parent): file for file in folder.rglob("*") if file.is_file()}
    texts = {name: text for name, file in files.items() if (text := as_text(file.read_bytes())) is not None}
    for name, text in render_all(texts, context).items():
        files[name].write_bytes(text.encode())


@contextmanager
def _bounded() -> Iterator[None]:
    before = resource.getrlimit(resource.RLIMIT_AS)
    with suppress(ValueError, OSError):  # the limit is lower already, or the system has none
        resource.setrlimit(resource.RLIMIT_AS, (_MOST_MEMORY, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
