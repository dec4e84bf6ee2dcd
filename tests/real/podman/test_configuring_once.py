"""Snapshots and images."""

import shutil

import pytest

from tests.real.podman.bed import SSHD, SYSTEMD, bring_up, on, places
from tests.support import eventually

pytestmark = pytest.mark.real
FILL = (
    "mkdir -p {0}/dev; cd {0}; echo saved >dev/f; ln dev/f hard; ln -s dev/f soft; chown -R 70:80 .; chmod 2750 . dev"
)
SPOIL = "cd {0}; rm hard; echo spoilt >dev/f; touch .added; chown 0 . dev"
LIST = "find {0} -printf '%p %U:%G %m %y %n %l\\n' | sort; cat {0}/dev/f"


def each(script, *folders):
    return "; ".join(script.format(folder) for folder in folders)


def test_a_restore_is_exact_even_after_a_kill_and_nothing_outlives_the_state(project, declare, bed, name, monkeypatch):
    project.write(f"FROM {SSHD}\nVOLUME /anonymous\n", "Containerfile")
    base = f"localhost/{name}"
    bed.podman("build", "-q", "--layers=false", "-t", base, project.folder)
    declare(f"""
        volumes: {{shared: {{}}, kept: {{retain: true}}}}
        machines:
          a: {{image: {SYSTEMD}, volumes: [shared, kept], ports: [80]}}
          b: {{image: {base}, volumes: [shared]}}
    """)
    folders = {"a": ["/own", "/mnt/shared"], "b": ["/anonymous"]}
    try:
        env = bring_up(project, monkeypatch)

        def everywhere(script, more=""):
            return [env.machines[key].run(each(script, *at) + more).stdout for key, at in folders.items()]

        def state():
            return places(bed, name), everywhere(LIST, "; cat /etc/ssh/*.pub /etc/machine-id .ssh/authorized_keys")

        everywhere(FILL, "; echo '# more' >>~/.ssh/authorized_keys")
        saved = state()
        env.snapshot()
        everywhere(SPOIL)
        env.machines["a"].run("touch /mnt/kept/new")
        old = {container["Id"] for container in bed.containers(name)}
        process = project.start("snapshot", "restore")
        eventually(lambda: {container["Id"] for container in bed.containers(name)} - old)
        process.kill()
        process.communicate()
        assert project.json("status")["status"] == "ready"
        assert state() == saved
        assert env.machines["a"].run("ls /mnt/kept").stdout == "new\n"

        env.snapshot()  # in place of the one that they run from
        env.restore()
        assert state() == saved
        assert len(bed.images(name)) == 2
        env.delete_snapshot()
        bed.podman("commit", "-q", bed.containers(name)[0]["Id"], f"{base}:users")
        report = project.json("status")
        shutil.rmtree(project.home)
        project.run("down", "--id", report["id"], "--provider", "podman", "--purge")
        assert bed.everything(name) == [f"{base}:users"]
    finally:
        project.clean_up()
        bed.podman("rmi", f"{base}:users", base, check=False)


def test_rootless_machines_take_a_pause_a_partition_and_a_restore(project, declare, rootless, name, monkeypatch):
    declare("volumes: {data: {}}\nmachines: {a: {volumes: [data]}, b: {}}")
    monkeypatch.setenv("CONTAINER_HOST", project.environ["CONTAINER_HOST"])
    with bring_up(project, monkeypatch) as env:

        def greet(seconds, **options):
            """Reads, on b, the greeting of a's sshd. Not by name, which the bed's old netavark loses after a stop."""
            (address,) = env.machines["a"].addresses.values()
            return env.machines["b"].run(f"timeout {seconds} bash -c 'read line </dev/tcp/{address}/22'", **options)

        def state():
            return places(rootless, name), env.machines["a"].run(each(LIST, "/own", "/mnt/data")).stdout

        env.machines["a"].run(each(FILL, "/own", "/mnt/data"))
        saved = state()
        env.snapshot()
        env.machines["a"].run(each(SPOIL, "/own", "/mnt/data"))
        env.pause("a")
        assert greet(1, check=False).status == 124
        env.stop("a", hard=True)
        env.start()
        assert places(rootless, name) == saved[0]
        greet(30)
        env.partition("a", "b").__enter__()
        assert greet(1, check=False).status == 124
        env.restore()
        assert state() == saved
        greet(30)
    assert rootless.everything(name) == []


def test_an_image_holds_nothing_of_its_builder_and_its_machines_differ(project, declare, bed, name):
    project.write(
        f"""
        FROM {SSHD}
        RUN ssh-keygen -A && echo {"a" * 32} >/etc/machine-id && mkdir /run/sshd
        ENV KEPT=base
        ENTRYPOINT ["catatonit", "--"]
        CMD ["sh", "-c", "mkdir -p /run/sshd; exec /usr/sbin/sshd -D"]
        """,
        "Containerfile",
    )
    declare(f"""
        images:
          {name}-base: {{containerfile: Containerfile}}
          {name}-app:
            from: "${{images.{name}-base.id}}"
            environment: {{KEPT: builder, ADDED: builder}}
            entrypoint: []
            command: sleep infinity
            connection: exec
            configure: [{{shell: touch /prepared}}]
        machines:
          plain: {{image: "${{images.{name}-base.id}}"}}
          web: {{count: 2, image: "${{images.{name}-app.id}}"}}
    """)
    try:
        project.run("up")
        said = project.run("exec", "all", "--", "cat /etc/machine-id /etc/ssh/*.pub").stdout.splitlines()
        assert len({line.split()[-1] for line in said} - {"a" * 32}) == 3 * 4, said
        on(project, "web-1", "test -e /prepared")
        web = next(container for container in bed.containers(name) if "web" in container["Names"][0])
        assert "encamp.expires" not in web["Labels"]
        config = bed.get(f"images/{web['ImageID']}/json")["Config"]
        assert (config["Entrypoint"], config["Cmd"][0]) == (["catatonit", "--"], "sh")
        assert [each for each in config["Env"] if not each.startswith("PATH=")] == ["KEPT=base"]
        assert "take that down first" in project.run("image", "delete", f"{name}-app", status=2).stderr

        project.write(f"FROM {SSHD}\nRUN echo no $((6 * 7)); false\n", "Containerfile")
        project.run("down")
        assert "no 42" in project.run("up", status=1).stderr
    finally:
        project.clean_up()
        for image in ("app", "base"):
            project.run("image", "delete", f"{name}-{image}", status=None)
    assert bed.everything(f"image-{name}") == []
