"""Which environment a command means. Nothing logs in to these machines, so they cost nothing."""

import shutil

import pytest

MACHINES = "machines:\n  box: {provider: static, address: 127.0.0.1, ready: none}\n"


def names_up(project):
    return [each["name"] for each in project.json("list")]


@pytest.mark.parametrize("damage", ["broken", "deleted", "renamed", "folder deleted"])
def test_down_finds_its_environment_whatever_became_of_the_file(project, damage):
    file = project.write("name: first\n" + MACHINES, "lab/encamp.yml")
    project.run("up", "-f", "lab")
    project.run("up", "-f", "lab", "-e", "bystander")
    {
        "broken": lambda: file.write_text("machines: [unclosed"),
        "deleted": file.unlink,
        "renamed": lambda: file.write_text("name: second\n" + MACHINES),
        "folder deleted": lambda: shutil.rmtree(file.parent),
    }[damage]()
    assert project.json("status", "-f", "lab")["name"] == "first"
    project.run("down", "-f", "lab")
    assert names_up(project) == ["bystander"]
    project.run("down", "-e", "bystander")
    assert project.json("down", "-f", "lab")["status"] == "down"


def test_an_environment_left_behind_by_a_new_name_is_pointed_out(project):
    project.write("name: first\n" + MACHINES)
    project.run("up")
    project.write("name: second\n" + MACHINES)
    assert "`encamp down -e first`" in project.run("up").stderr
    assert "`encamp down -e first`" in project.run("down").stderr
    assert "did you mean 'first'" in project.run("down", "-e", "frist").stderr
    assert names_up(project) == ["first"]


def test_two_folders_of_one_name_do_not_share_an_environment(project):
    for parent in ("mine", "yours"):
        project.write(MACHINES, f"{parent}/lab/encamp.yaml")
    project.run("up", "-f", "mine/lab")
    for command in ("up", "down"):
        assert "mine/lab" in project.run(command, "-f", "yours/lab", status=2).stderr
    assert names_up(project) == ["lab"]


def test_a_name_from_a_variable_is_remembered(project):
    project.write('name: "job-${vars.n}"\nvars: {n: "0"}\n' + MACHINES)
    project.run("up", "--var", "n=7")
    assert project.json("up")["name"] == project.json("down")["name"] == "job-7"


def test_one_file_under_two_names_makes_two_that_do_not_touch(project):
    project.write("machines:\n  box: {provider: local}\n")
    one, two = (project.machines("up", "-e", name)["box"] for name in ("one", "two"))
    assert all(one[key] != two[key] for key in ("id", "port", "ssh_key"))
    project.run("exec", "-e", "one", "box", "touch mark")
    project.run("down", "-e", "one")
    assert project.run("exec", "-e", "two", "box", "test -e mark || echo untouched").stdout == "untouched\n"
