"""The command line. Its modules import the service only once a command runs, so `--help` is quick."""

import atexit
import gc
import os
import sys


def main() -> None:
    # Start-up makes many objects and hardly any garbage, so at its usual pace the collector only costs time.
    gc.set_threshold(100_000)
    status: object = None
    atexit.register(lambda: _leave(status))  # before any library's, so it runs after them
    try:
        _run()
    except SystemExit as ending:
        status = ending.code
        raise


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
