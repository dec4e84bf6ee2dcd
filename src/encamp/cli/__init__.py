"""The command line. Its modules import the service only once a command runs, so `--help` is quick."""

import atexit
import gc
import io
import os
import sys


def main() -> None:
    _speak_unicode()
    collect_seldom()
    status: object = None
    atexit.register(lambda: _leave(status))  # before any library's, so it runs after them
    try:
        _run()
    except SystemExit as ending:
        status = ending.code
        raise


def collect_seldom() -> None:
    """A command makes many objects and hardly any garbage, so at its usual pace the collector only costs time."""
    gc.set_threshold(100_000)


def _speak_unicode() -> None:
    """Keeps any text from ending a command, whatever the locale."""
    if sys.getfilesystemencoding() == "ascii":
        # Python could then open no path with an accent, nor pass one on. ASCII is part of UTF-8, so nothing is lost.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    if isinstance(sys.stdout, io.TextIOWrapper):
        if sys.stdout.isatty():
            sys.stdout.reconfigure(errors="backslashreplace")
        else:  # whatever reads an inventory or a table from a file expects UTF-8
            sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")


def _run() -> None:
    if os.path.basename(sys.argv[0]) == "mrack":  # noqa: PTH119 (pathlib is slow to load)
        from encamp.cli.mrack import mrack

        mrack(prog_name="mrack")
    elif sys.argv[1:] in (["--help"], ["-h"]):
        from encamp.cli.overview import help_text

        print(help_text())
    else:
        from encamp.cli.root import cli

        cli(prog_name="encamp")


def _leave(status: object) -> None:
    """Skips C's exit handlers if a thread still runs: they would free OpenSSL under it."""
    gc.freeze()
    threading = sys.modules.get("threading")
    if isinstance(status, int) and threading and threading.active_count() > 1:
        try:
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            os._exit(status)
