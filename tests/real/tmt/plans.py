"""An fmf tree whose guests get rsync with no network."""

import json
import shutil
from pathlib import Path

# The beds' images are of this machine's Debian. The links lead nowhere until `sync` has run, so that uses tar.
_LINKS = "sudo ln -sf /opt/rsync/rsync /usr/bin/ && sudo ln -sf /opt/rsync/libpopt.so.0 /usr/lib/"
WITH_RSYNC = {"ready": {"command": _LINKS}, "sync": [{"from": "../rsync", "to": "/opt/rsync"}]}

REBOOTING = """
echo "$(cat /proc/sys/kernel/random/boot_id) $(cut -d' ' -f22 /proc/1/stat)" >>~/boots
[ "$TMT_REBOOT_COUNT" != 0 ] || tmt-reboot
[ "$(sort -u ~/boots | wc -l)" = 2 ]
"""


def write_plan(project, provision, script="true"):
    rsync = project.folder.parent / "rsync"
    rsync.mkdir(exist_ok=True)
    for file in (shutil.which("rsync"), next(Path("/usr/lib").glob("*/libpopt.so.0"))):
        shutil.copy(file, rsync)
    project.write("1\n", ".fmf/version")
    project.write(script, "test.sh")
    plan = {"summary": "A plan", "provision": provision, "execute": {"how": "tmt", "script": "bash test.sh"}}
    project.write(json.dumps(plan), "plan.fmf")
