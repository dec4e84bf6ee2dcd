"""The command line. Its modules import the service only once a command runs, so `--help` is quick."""

import atexit
import gc
import os
import sys


def main() -> None:
    # Start-up makes many objects and hardly any garbage, so at its usual pace the collector only costs time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if os.path.basename(sys.argv[0]) == "mrack":  # noqa: PTH119 (pathlib is slow to load)
        from encamp.cli.mrack import mrack

        mrack(prog_name="mrack")
    elif sys.argv[1:] in (["--help"], ["-h"]):
        from encamp.cli.overview import help_text

        print(help_text())
    else:
        from encamp.cli.root import cli

        cli(prog_name="encamp")
