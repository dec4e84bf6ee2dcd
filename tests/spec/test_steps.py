import os
import subprocess

import pytest

MACHINES = """\
machines:
  db: {groups: [back]}
  app: {count: 2, groups: [back, "rack${index}"]}
  web: {}
  none: {count: 0, groups: spare}
"""
ONE_STEP = "machines: {a: }\nconfigure: [{playbook: site.yml}]"


def steps(folder, *written):
    listed = "".join(f"- {{playbook: site.yml, {each}}}\n" for each in written)
    graph = folder.graph(f"{MACHINES}configure:\n{listed}")
    return {key.partition(".")[2]: node for key, node in graph.items() if node.kind == "playbook"}


@pytest.mark.parametrize(
    ("pattern", "hosts"),
    [
        ("all", "db app-1 app-2 web"),
        ("'*'", "db app-1 app-2 web"),
        ("app", "app-1 app-2"),
        ("[web, app-2]", "app-2 web"),
        ("'a*'", "app-1 app-2"),
        ("rack2", "app-2"),
        ("'back:!app-1'", "db app-2"),
        ("'!back,'", "web"),
        ("'back,&rack1'", "app-1"),
        ("spare", ""),
    ],
)
def test_hosts_are_names_groups_globs_and_their_combinations(folder, pattern, hosts):
    assert steps(folder, f"hosts: {pattern}")["site"].spec["hosts"] == hosts.split()


def test_steps_keep_list_order_only_where_hosts_overlap_and_after_adds_an_order(folder):
    found = steps(
        folder,
        "name: a, hosts: db",
        "name: b, hosts: app",
        "name: c, hosts: back",
        "name: d, hosts: web, after: [a, db]",
    )
    waits = {name: {key for key in node.after if key.startswith("configure")} for name, node in found.items()}
    assert waits == {"a": set(), "b": set(), "c": {"configure.a", "configure.b"}, "d": {"configure.a"}}
    assert "machines.db" in found["d"].after


def test_an_after_against_the_list_order_is_a_cycle(folder):
    text = MACHINES + "configure: [{name: a, playbook: site.yml, after: b}, {name: b, playbook: site.yml}]"
    assert "reorder the steps" in folder.problem(text).message


def test_no_step_is_lost_to_a_namesake(folder):
    assert list(steps(folder, "name: site-3", "hosts: all", "hosts: all")) == ["site-3", "site", "site-3-3"]


def test_a_broken_playbook_is_reported_with_its_own_line(folder):
    folder.write("site.yml", "- hosts: all\n  tasks: a: b\n")
    assert str(folder.problem(ONE_STEP)).startswith("site.yml:2: not valid YAML")


def test_the_project_is_the_whole_folder_but_for_what_is_plainly_no_part_of_it(folder):
    folder.write("site.yml", "- hosts: all\n  tasks: [copy: {src: dist/app.whl}, script: .ci/go, copy: {src: big.bin}]")
    folder.write(".gitignore", "dist\nout\nroles/installed\nextra\n")
    subprocess.run(["git", "init", "-q", folder.path], check=True)
    taken = {"plays/more.yml", "run.log", "dotfiles/.bashrc", "roles/installed/tasks/main.yml", "extra/a.bin"}
    taken |= {"dist/app.whl", ".ci/go", "big.bin"}  # doubtful, but named
    left = {"out/report.html", ".env", "large.bin", "node_modules/x/y.js", "venv/pyvenv.cfg", "state/state.db"}
    left |= {"roles/r/.git/HEAD", "roles/r/tasks/.main.yml.swp", "files/a~"}
    for name in taken | left:
        folder.write(name, "x" * 9 * 2**20 if name in ("big.bin", "large.bin") else "")
    files = folder.spec(ONE_STEP.replace("yml", "yml, files: 'extra/*'"), "configure.site")["files"]
    assert set(files) == {*taken, "site.yml", "encamp.yaml"}


def test_of_the_home_folder_nothing_hidden_is_stored_and_no_folder_that_is_not_named(folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder.path))
    folder.write("site.yml", "- hosts: all\n  tasks: [copy: {src: keys/team.pub, dest: ~/.ssh/authorized_keys}]")
    taken = {"keys/team.pub", "roles/r/tasks/main.yml", "Debian.yml"}
    for name in {*taken, ".ssh/id_ed25519", "Documents/taxes.txt"}:
        folder.write(name, "")
    assert set(folder.spec(ONE_STEP, "configure.site")["files"]) == {*taken, "site.yml", "encamp.yaml"}


@pytest.mark.parametrize("inventory", ["../kept", "../kept/hosts"])
def test_an_inventory_kept_elsewhere_brings_its_variables_and_not_its_neighbours(folder, monkeypatch, inventory):
    for name in ("kept/hosts", "kept/group_vars/all.yml", "other/secret.txt", "roles/r/x.yml"):
        folder.write(name, "")
    folder.write("project/site.yml", "- hosts: all\n")
    folder.path /= "project"
    monkeypatch.chdir(folder.path)
    files = folder.spec(ONE_STEP.replace("yml", f"yml, inventory: {inventory}"), "configure.site")["files"]
    assert set(files) == {"site.yml", "encamp.yaml", "../kept/hosts", "../kept/group_vars/all.yml"}


def test_a_file_too_large_to_store_is_left_in_the_checkout(folder):
    os.truncate(folder.write("files/image.iso", ""), 300 * 2**20)
    folder.write("files/small", "")
    assert set(folder.spec(ONE_STEP, "configure.site")["files"]) == {"site.yml", "encamp.yaml", "files/small"}


def test_a_step_names_an_inventory_that_is_there(folder):
    assert "there is no hosts.ini" in folder.problem(ONE_STEP.replace("yml", "yml, inventory: hosts.ini")).message


def test_the_fingerprint_follows_content_and_the_executable_bit(folder):
    seen = []
    for content, mode in (("a", 0o644), ("a", 0o600), ("b", 0o644), ("b", 0o755)):
        folder.write("files/x", content).chmod(mode)
        seen.append(str(folder.spec(ONE_STEP, "configure.site")["files"]))
    assert seen[0] == seen[1]
    assert len(set(seen)) == 3


def test_linked_folders_are_kept_under_each_name_and_a_loop_ends(folder):
    folder.write("common/main.yml", "")
    (folder.path / "roles").mkdir()
    for link, target in (("roles/a", "../common"), ("roles/b", "../common"), ("common/loop", ".")):
        (folder.path / link).symlink_to(target)
    files = folder.spec(ONE_STEP, "configure.site")["files"]
    assert {"roles/a/main.yml", "roles/b/main.yml", "roles/a/loop/main.yml"} <= files.keys()
    assert max(name.count("loop") for name in files) == 1
