import ipaddress
import secrets
import shutil
import socket
import subprocess
import urllib.request

import pytest

from tests.real.podman.bed import SSHD, SYSTEMD, on
from tests.support import ROOT

pytestmark = pytest.mark.real


def test_every_setting_reaches_its_machine(project, declare, bed, name):
    subnet = f"10.213.{4 + secrets.randbelow(124)}"  # between the bed's default network and its pool
    declare(f"""
        networks:
          front: {{}}
          back: {{cidr: {subnet}.0/24}}
        machines:
          server:
            image: {SYSTEMD}
            domain: ipa.test
            networks: [front, {{network: back, address: {subnet}.50}}]
            ports: [22]
          tuned:
            networks: [back]
            hostname: other-name
            environment: {{GREETING: "a b=$c"}}
            cpus: 1.5
            memory: 256MiB
            podman: {{capabilities: [NET_ADMIN], drop_capabilities: [SETFCAP]}}
            command: [catatonit, --, prepare-sshd, /usr/sbin/sshd, -D, -e, -p, "2200"]
            ssh: {{port: 2200, jump: server}}
          apart: {{}}
        outputs: {{published: "${{machines.server.ports.22}}"}}
    """)
    report = project.json("up")
    machines = {machine["name"]: machine for machine in report["machines"]}
    assert machines["server"]["addresses"]["back"] == f"{subnet}.50"
    assert machines["server"]["address"] == machines["server"]["addresses"]["front"]
    assert ipaddress.ip_address(machines["tuned"]["address"]) in ipaddress.ip_network(f"{subnet}.0/24")

    assert on(project, "server", "hostname; cat /proc/1/comm").split() == ["server.ipa.test", "systemd"]
    with socket.create_connection(("127.0.0.1", int(report["outputs"]["published"]))) as connection:
        assert connection.recv(4) == b"SSH-"

    script = """hostname; echo $SSH_CONNECTION
        for n in server server.ipa.test; do getent ahostsv4 $n | head -1; done
        grep -z GREETING /proc/1/environ | tr '\\0' '\\n'; grep CapBnd /proc/1/status
        cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes 2>/dev/null
        cat /sys/fs/cgroup/cpu.max /sys/fs/cgroup/cpu/cpu.cfs_quota_us 2>/dev/null; true"""
    hostname, route, short, full, greeting, capabilities, memory, cpu = on(project, "tuned", script).splitlines()
    assert hostname == "other-name"
    assert (route.split()[0], route.split()[3]) == (f"{subnet}.50", "2200")  # from the jump host
    assert short.split()[0] == full.split()[0] == f"{subnet}.50"
    assert greeting == "GREETING=a b=$c"
    net_admin, setfcap = 1 << 12, 1 << 31
    assert int(capabilities.split()[1], 16) & (net_admin | setfcap) == net_admin
    assert (int(memory), cpu.split()[0]) == (256 * 2**20, "150000")

    assert on(project, "apart", "timeout 1 getent ahostsv4 server || echo unknown") == "unknown"
    assert project.json("plan")["changes"] == []
    project.run("down")
    assert bed.everything(name) == []


def test_the_key_lets_in_a_user_of_the_image_and_an_unknown_one_is_named(project, declare, bed, name):
    image = f"localhost/{name}"
    bed.podman("run", "--name", f"{name}.base", "--network", "none", SSHD, "useradd", "-m", "-p", "*", "ada")
    try:
        bed.podman("commit", "-q", "--change", 'CMD ["prepare-sshd","/usr/sbin/sshd","-D"]', f"{name}.base", image)
        declare(f"machines: {{box: {{image: {image}, user: ada}}}}")
        project.run("up")
        said = on(project, "box", "id -un; stat -c %U:%a .ssh .ssh/authorized_keys")
        assert said.split() == ["ada", "ada:700", "ada:600"]
        project.run("down")

        declare(f"machines: {{box: {{image: {image}, user: grace}}}}")
        assert "the image has no user 'grace'" in project.run("up", status=1).stderr
        assert bed.everything(name) == []
    finally:
        project.clean_up()
        bed.podman("rm", f"{name}.base")
        bed.podman("rmi", image, check=False)


def test_the_example_runs_its_playbook_and_serves_its_page(project, bed, name):
    shutil.copytree(ROOT / "examples" / "podman", project.folder, dirs_exist_ok=True)
    url = project.json("up", "-e", name, "--var", f"image={SYSTEMD}")["outputs"]["url"]
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as page:
        assert page.read() == b"Hello from server\n"
    assert project.run("exec", "-e", name, "client", "--", "cat", "page.txt").stdout.count("Hello from server") == 2
    project.run("down", "-e", name)
    assert bed.everything(name) == []


def test_stop_and_start_keep_files_and_up_mends_what_was_done_behind_its_back(project, declare, bed, name):
    declare(f"machines: {{plain: {{}}, booted: {{image: {SYSTEMD}}}, frozen: {{}}}}")
    before = project.machines("up")
    project.run("exec", "all", "--", "touch", "kept")
    project.run("stop")
    assert [each["State"] for each in bed.containers(name)] == ["exited"] * 3
    assert project.json("status")["status"] == "stopped"
    project.run("start")
    project.run("exec", "all", "--", "test", "-e", "kept")

    bed.podman("rm", "--force", "--time", "0", before["plain"]["id"])
    bed.podman("kill", before["booted"]["id"])
    bed.podman("pause", before["frozen"]["id"])
    statuses = {key: machine["status"] for key, machine in project.machines(status=None).items()}
    assert statuses == {"plain": "missing", "booted": "stopped", "frozen": "stopped"}
    after = project.machines("up")
    assert [key for key in after if after[key]["id"] != before[key]["id"]] == ["plain"]
    project.run("exec", "all", "--", "true")
    assert len(bed.containers(name)) == 3


def test_a_retained_volume_outlives_down_and_external_things_are_only_used(project, declare, bed, name):
    theirs = f"{name}.theirs"
    bed.podman("volume", "create", theirs)
    bed.podman("network", "create", theirs)
    try:
        declare(f"""
            networks: {{lan: {{external: true, name: {theirs}}}}}
            volumes:
              data: {{retain: true}}
              shared: {{external: true, name: {theirs}}}
            machines:
              box: {{networks: [lan], volumes: [{{volume: data, mount: /srv}}, shared, {{size: 1GiB}}]}}
        """)
        project.run("up")
        on(project, "box", "echo 1 >/srv/f; echo 2 >/mnt/shared/f; echo 3 >/mnt/disk3/f")
        project.run("down")
        assert [each.rpartition("-")[0] for each in bed.everything(name)] == [f"{name}-data"]

        shutil.rmtree(project.home)  # as on the next CI runner
        project.run("up")
        assert on(project, "box", "cat /srv/f /mnt/shared/f; ls /mnt/disk3").split() == ["1", "2"]
        project.run("down", "--purge")
        assert bed.everything(name) == []
    finally:
        project.clean_up()
        bed.podman("volume", "rm", theirs)
        bed.podman("network", "rm", theirs)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("[sh, -c, 'echo no $0 file >&2; exit 7', config]", ["exited with 7", "no config file"]),
        ("[sh, -c, 'sleep 2; echo lost the $0; exit 9', disk]", ["exited with 9", "lost the disk"]),
        ("[no-such-program]", ["no-such-program", "not found"]),
    ],
    ids=["at once", "during boot", "never starts"],
)
def test_a_container_that_exits_fails_with_its_own_words(project, declare, bed, name, command, words):
    declare(f"on_failure: abort\nmachines: {{box: {{command: {command}, timeout: 1h}}}}")
    cause = project.run("up", status=1).stderr.rpartition("error: ")[2]
    assert all(each in cause for each in words), cause
    assert bed.everything(name) == []


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("{image: localhost/testbed-ssd}", "localhost/testbed-sshd"),
        ("{image: Not An Image}", "cannot get the image"),
        ("{podman: {capabilities: [NET_ADMN]}}", "NET_ADMIN"),
        ("{memory: 1MiB}", "6MiB"),
        ("{volumes: [{size: 1GiB, mount: srv}]}", "absolute"),
    ],
    ids=["missing image", "malformed image", "capability", "memory", "mount"],
)
def test_one_bad_machine_among_ten_good_ones_is_bad_input(project, declare, bed, name, entry, words):
    declare(f"machines:\n  good: {{count: 10}}\n  bad: {entry}\n")
    said = project.run("up", status=2).stderr
    assert "encamp.yaml:5: machines.bad" in said
    assert words in said
    assert "creating" not in said
    assert bed.everything(name) == []


def test_a_published_port_that_is_taken_is_named(project, declare, bed, name):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        declare(f"machines: {{box: {{ports: ['{port}:80']}}}}")
        assert f"{port}: bind: address already in use" in project.run("up", status=1).stderr
    assert bed.everything(name) == []


def test_an_entrypoint_is_named_when_it_is_in_the_way_and_can_be_replaced(project, declare, name):
    image = f"localhost/{name}"
    draft = subprocess.check_output(["podman", "create", SSHD], text=True).strip()
    subprocess.run(["podman", "commit", "-q", "--change", 'ENTRYPOINT ["false"]', draft, image], check=True)
    subprocess.run(["podman", "rm", draft], check=True)
    try:
        declare(f"on_failure: abort\nmachines: {{a: {{image: {image}}}}}")
        assert "entrypoint is `false`" in project.run("up", status=1).stderr
        declare(f"""
            machines:
              removed: {{image: {image}, entrypoint: [], command: catatonit -- prepare-sshd /usr/sbin/sshd -D}}
              replaced: {{image: {image}, entrypoint: catatonit -- prepare-sshd, command: /usr/sbin/sshd -D}}
        """)
        project.run("up")
        assert [on(project, each, "cat /proc/1/comm").strip() for each in ("removed", "replaced")] == ["catatonit"] * 2
    finally:
        project.run("down")
        subprocess.run(["podman", "rmi", image], check=True)


def test_a_container_that_only_idles_fails_at_once_unless_no_login_is_wanted(project, declare):
    declare("on_failure: abort\nmachines: {a: {command: sleep infinity, timeout: 1h}}")
    assert "runs only `sleep infinity`, so no sshd" in project.run("up", status=1).stderr
    declare("machines: {a: {command: sleep infinity, ready: none}}")
    assert project.machines("up")["a"]["status"] == "ready"
