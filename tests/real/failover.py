"""Runs examples/failover, as its reader would."""

import json
import shutil
import subprocess

from tests.support import ROOT


def run_the_example(project, name, **variables):
    shutil.copytree(ROOT / "examples/failover", project.folder, dirs_exist_ok=True)
    file = project.folder / "encamp.yaml"
    file.write_text(file.read_text().replace("name: failover", f"name: {name}"))  # the beds are shared
    flags = [f"--encamp-var={key}={value}" for key, value in variables.items()]
    try:
        done = subprocess.run(
            ["pytest", "-q", *flags],
            cwd=project.folder,
            env=project.environ,
            capture_output=True,
            text=True,
        )
        print(done.stdout, done.stderr)
        assert "4 passed in" in done.stdout
        assert project.json("list") == []
    finally:
        project.clean_up()
        for image in json.loads(project.run("image", "list", "--json").stdout):
            project.run("image", "delete", image["name"])
