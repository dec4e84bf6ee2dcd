import copy
import os
import random

import pytest
import yaml

from encamp.errors import InputError
from encamp.ssh import keys
from tests.spec.samples import FULL

# One slip in the sound file: what is replaced, with what, and the fix that must be named on that line.
SLIPS = [
    ("ttl:", "tll:", "did you mean 'ttl'?"),
    ("vars: {rel", "var: {rel", "did you mean 'vars'?"),
    ("providers:", "provders:", "did you mean 'providers'?"),
    ("defaults: {provider", "default: {provider", "did you mean 'defaults'?"),
    ("providers:", "provider:", "did you mean 'providers'?"),
    ("networks:\n", "netwrks:\n", "did you mean 'networks'?"),
    ("machines:", "machine:", "did you mean 'machines'?"),
    ("configure:", "configur:", "did you mean 'configure'?"),
    ("type: podman", "typ: podman", "did you mean 'type'?"),
    ("type: podman", "type: podmn", "did you mean 'podman'?"),
    ("type: podman", "type: podman, sockt: x", "did you mean 'socket'?"),
    ("{user: root}", "{usr: root}", "providers.box.defaults.usr: unknown key 'usr'; did you mean 'user'?"),
    ("provider: box", "provder: box", "did you mean 'provider'?"),
    ("provider: box", "provider: bx", "did you mean 'box'?"),
    ("provider: box", "provider: [box]", "must be text, not a list"),
    ("image:", "imag:", "defaults.imag: unknown key 'imag'; did you mean 'image'?"),
    ("cidr:", "cdir:", "did you mean 'cidr'?"),
    ("10.10.0.0/24", "10.10.0.1/24", "such as 10.10.0.0/24"),
    ("retain:", "retian:", "did you mean 'retain'?"),
    ("groups:", "group:", "did you mean 'groups'?"),
    ("address: 10", "adress: 10", "did you mean 'address'?"),
    ("10.10.0.5", "10.10.0.500", "is not an IP address"),
    ("[mgmt,", "[mgnt,", "did you mean 'mgmt'?"),
    ("mount:", "mont:", "did you mean 'mount'?"),
    ('"8080:80"', "http", "write 80, 8080:80"),
    ("cpus: 1.5", "cpus: true", "must be a number"),
    ("sleep infinity", "echo 'a", "close them"),
    ("{command:", "{comand:", "did you mean 'command'?"),
    ("capabilities:", "capabilites:", "did you mean 'capabilities'?"),
    ("count: 2", "count: two", "must be a whole number"),
    ("count: 2", "count: ${vars.n}", "--var n=VALUE"),
    ("{memory: 512M}", "{memry: 512M}", "did you mean 'memory'?"),
    ("{memory: 512M}", "{count: 3}", "a fallback cannot change this"),
    ("512M", "512", "write it with a unit"),
    ("jump: server", "jump: sever", "did you mean 'server'?"),
    ("jump:", "jmp:", "did you mean 'jump'?"),
    ("jump: server", "key: nowhere", "ssh-keygen"),
    ("jump: server", "key: /dev/null", "is not a private key"),
    ("playbook:", "playbok:", "did you mean 'playbook'?"),
    ("site.yml", "sight.yml", "paths start at this file's folder"),
    ("site.yml", "/dev/null", "name a file"),
    ("hosts: all", "hosts: ipaservr", "did you mean 'ipaserver'?"),
    ("hosts: all", "hosts: []", "is empty"),
    ("after: [server]", "after: [sever]", "did you mean 'server'?"),
    ("vars.release", "vars.relase", "did you mean 'release'?"),
    ('"42"', '"${env.ENCAMP_TEST_UNSET}"', "export it"),
    ("1GiB", '"${secret.ENCAMP_TEST_UNSET}"', "export it"),
    ("sizes.small", "sizes.smal", "did you mean 'small'?"),
    ('SERVER: "${machines.server', 'SERVER: "${machines.sever', "did you mean 'server'?"),
    ('db: "${machines.server.address', 'db: "${machines.server.adress', "did you mean 'address'?"),
    ("configure.site", "configure.sit", "did you mean 'site'?"),
    ("$${HOME}", "${HOME}", "$${ for a literal"),
    ("$${HOME}", "${vars.release", "never closed"),
    ("$${HOME}", "${index}", "with a `count`"),
    ("$${HOME}", "${machines.client-${index}.id}", "do not nest"),
    ("$${HOME}", "${?}", "is no reference"),
    ('"${index}"', "${index}", "put quotes around"),
    ("ttl: 4h", "ttl: 4", "write it with a unit"),
    ("on_failure: keep", "on_failure: stop", "must be 'retry', 'abort' or 'keep'"),
    ("retries: 1", "ttl: 1h", "duplicate key 'ttl', first given on line 3"),
    ("    cpus", "\tcpus", "spaces, not tabs"),
    ("version: 1", "```yaml", "Markdown"),
    ("name: full", "name: !vault full", "the tag !vault"),
    ("name: full", "name: !!binary full", "the tag !!binary"),
    ("name: full", "name: *nothing", "names no finished anchor"),
    ("name: full", "name: a\x01", "control character"),
]


@pytest.mark.parametrize(("right", "wrong", "fix"), SLIPS, ids=[wrong for _, wrong, _ in SLIPS])
def test_one_slip_gives_one_problem_with_its_file_line_and_fix(folder, right, wrong, fix):
    problem = folder.problem(FULL.replace(right, wrong, 1))
    assert fix in problem.message
    assert (problem.file, problem.line) == ("encamp.yaml", FULL.count("\n", 0, FULL.index(right)) + 1)


@pytest.mark.parametrize("line", ["provider: podman", "image: debian", "user: me", "ssh: {port: 2222}", "groups: [db]"])
@pytest.mark.parametrize("place", ["before", "after", "without"])
def test_a_machines_key_at_the_top_is_told_where_it_belongs(folder, line, place):
    key = line.partition(":")[0]
    others = {name: value for name, value in {"provider": "podman", "image": "debian"}.items() if name != key}
    lines = {
        "before": [line, f"defaults: {others}", "machines: {a: {}}"],
        "after": [f"defaults: {others}", line, "machines: {a: {}}"],
        "without": [f"machines: {{a: {others}}}", line],
    }[place]
    problem = folder.problem("\n".join(lines))
    assert problem.message == f"{key}: is a machine's key; put it in a machine, or under `defaults` for all of them"
    assert problem.line == lines.index(line) + 1


@pytest.mark.parametrize("rest", ["fallback: [*shared]", "user: me\nvolumes: {v: *shared}"])
def test_a_misplaced_key_does_not_change_what_shares_an_anchor_with_the_defaults(folder, rest):
    problem = folder.problem(f"defaults: &shared {{provider: podman}}\n{rest}\nmachines: {{a: {{image: debian}}}}")
    assert "is a machine's key" in problem.message


def test_a_misplaced_mapping_is_taken_for_a_section_only_if_that_is_its_plural(folder):
    problems = folder.problems("user: {name: me}\nmachines: {a: {provider: local}}")
    assert "is a machine's key" in problems[0].message
    assert not any("clusters" in problem.message for problem in problems)


def test_all_problems_come_at_once_even_within_one_machine(folder):
    problems = folder.problems("""
        ttl: soon
        machines:
          a:
            timout: 1m
            ssh: {key: nowhere}
            vars: {x: "${machines.c.address}"}
            role: x
            role: y
        configure:
          - playbook: none.yml
            hosts: nobody
        outputs: {x: "${configure.other.outputs.x}"}
    """)
    assert [problem.line for problem in problems] == [1, 4, 5, 6, 8, 10, 11, 12]


def test_a_slip_is_found_in_a_provider_or_a_default_that_nothing_uses(folder):
    problems = folder.problems("""
        providers:
          spare: {type: podman, sokcet: x}
        defaults: {provider: local, timeout: soon}
        machines: {a: {timeout: 1m}}
    """)
    assert [problem.message.partition(":")[0] for problem in problems] == ["providers.spare.sokcet", "defaults.timeout"]


def test_a_group_reports_a_fault_once_for_all_its_members(folder):
    problem = folder.problem('machines: {a: {count: 500, vars: {x: "${machines.b.address}"}}}')
    assert "there is no machines.b" in problem.message
    assert "no machine 'b-1'" in folder.problem('machines: {a: {count: 500, ssh: {jump: "b-${index}"}}}').message


def test_a_no_break_space_is_named(folder):
    assert "no-break space" in folder.problem("name:\xa0x\nttl: 4h\n").message


def test_a_cycle_names_its_members(folder):
    problem = folder.problem("""
        machines:
          a: {vars: {x: "${machines.b.address}"}}
          b: {ssh: {jump: a}}
    """)
    assert "machines.a -> machines.b -> machines.a" in problem.message
    assert problem.line == 2


def test_a_cycle_of_variables_is_one_problem(folder):
    problem = folder.problem('vars: {a: "${vars.b}", b: "${vars.a}"}\nmachines: {a: {timeout: "${vars.a}"}}')
    assert "a -> b -> a" in problem.message


def test_a_key_file_is_read_or_refused_with_the_fix(folder):
    private, public = keys.generate()
    text = "machines: {a: {ssh: {key: id}}}"
    folder.write("id", private).chmod(0o644)
    assert "chmod 600" in folder.problem(text).message
    folder.write("id", private).chmod(0o600)
    assert folder.spec(text)["public_key"] == public
    folder.write("id", public)
    assert "no .pub at its end" in folder.problem(text).message
    folder.write("id", private[:100])
    folder.write("id.pub", "")
    assert "ssh-agent" in folder.problem(text).message
    folder.write("id.pub", f"{public} a comment")
    assert folder.spec(text)["public_key"] == public


def test_a_pipe_named_as_a_file_is_refused_without_waiting(folder):
    os.mkfifo(folder.path / "pipe", 0o600)
    assert len(folder.problems("machines: {a: {ssh: {key: pipe}}}\nconfigure: [{playbook: pipe}]")) == 2


def doubling(first, pattern, times):
    return "vars:\n  " + "\n  ".join([first, *(pattern.format(n=n + 1, m=n) for n in range(times))]) + "\n"


USE = 'machines: {a: {vars: {x: "${vars.v40}"}}}'
LIMITS = {
    "bytes": (lambda: "#" * (4 * 2**20 + 1), "4 MiB"),
    "depth": (lambda: "vars: " + "[" * 100_000, "64 levels"),
    "aliased depth": (lambda: doubling("v0: &v0 []", "v{n}: &v{n} [*v{m}]", 70), "64 levels"),
    "aliased nodes": (lambda: doubling("v0: &v0 []", "v{n}: &v{n} [*v{m}, *v{m}]", 40), "200,000 nodes"),
    "aliased text": (lambda: doubling(f"v0: &v0 {'x' * 2**16}", "v{n}: &v{n} [*v{m}, *v{m}]", 10), "4 MiB"),
    "variable text": (lambda: doubling("v0: x", 'v{n}: "${{vars.v{m}}}${{vars.v{m}}}"', 40) + USE, "4 MiB"),
    "variable depth": (
        lambda: doubling("v0: x", "v{n}: " + "[" * 50 + '"${{vars.v{m}}}"' + "]" * 50, 40) + USE,
        "64 levels",
    ),
    "count": (lambda: "machines: {a: {count: 10001}}", "10,000 resources"),
    "huge count": (lambda: "machines: {a: {count: 100000000000000000}}", "10,000 resources"),
    "entries": (lambda: "machines:\n" + "".join(f"  m{n}:\n" for n in range(10_001)), "10,000 resources"),
    "product": (lambda: f"machines: {{a: {{count: 9000, vars: {{x: {[1] * 600}}}}}}}", "5,000,000 settings"),
    "key": (lambda: f"? {'k' * 2000}\n: 1", "1,024 characters"),
}


@pytest.mark.parametrize("case", LIMITS)
def test_a_file_past_a_limit_is_refused_by_that_limits_name(folder, case):
    make, limit = LIMITS[case]
    problem = folder.problem(make())
    assert limit in problem.message
    assert problem.file == "encamp.yaml"


def test_a_file_just_within_the_depth_limit_is_read(folder):
    nested = "machines: {{a: {{vars: {{x: {}{}}}}}}}".format
    assert folder.graph(nested("[" * 60, "]" * 60))
    assert "64 levels" in folder.problem(nested("[" * 61, "]" * 61)).message


def test_named_files_are_bound_by_the_bundle_limit(folder):
    os.truncate(folder.write("files/sparse", ""), 256 * 2**20 + 1)
    assert "256 MiB" in folder.problem("machines: {a: }\nconfigure: [{playbook: site.yml, files: files}]").message


def test_a_huge_value_gives_a_short_message(folder):
    problem = folder.problem(f"ttl: {'1' * 200_000}\nmachines: {{a: }}")
    assert len(problem.message) < 1000
    assert problem.message.endswith("4h or 2d")


ODD = [
    *(None, True, 0, -1, 1.5, 10**30, "", " ", "a b", "\0", "\n", "1\u0663", "~none/x", "x" * 5000, "[", "*", "../"),
    *("${", "${}", "${index}", "${vars}", "${vars.sizes}", "${machines.server}", "${machines.client-1.address}"),
    *([], [[]], [None], [{}], [1, [2]], {}, {"": None}, {"a": {"b": []}}, {"file": 1}, {"provider": {}}),
]


def places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def assert_read_or_refused(folder, content):
    try:
        folder.graph(content)
    except InputError as error:
        unplaced = [problem for problem in error.problems if not (problem.file and problem.line)]
    else:
        unplaced = []
    assert not unplaced, content


def test_a_wrong_shape_anywhere_is_read_or_refused_with_a_line(folder):
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    document, chance = yaml.safe_load(FULL), random.Random(1)
    for container, key in list(places(document)):
        sound = container[key]
        for odd in chance.sample(ODD, min(int(os.environ.get("FUZZ_SHAPES", "3")), len(ODD))):
            container[key] = copy.deepcopy(odd)
            assert_read_or_refused(folder, yaml.dump(document, Dumper=dumper, allow_unicode=True).encode())
        container[key] = sound


def test_damaged_bytes_are_read_or_refused_with_a_line(folder):
    chance = random.Random(2)
    pieces = [*(bytes([byte]) for byte in b"\0\t\n\r :-[]{}&*!|>'\"#%?\xff"), b"<<: ", b"\n---\n", b"\xe2\x80\xa8", b""]
    for _ in range(50 * int(os.environ.get("FUZZ_SHAPES", "3"))):
        data = bytearray(FULL.encode())
        start = chance.randrange(len(data))
        data[start : start + chance.choice([0, 1, 20])] = chance.choice(pieces)
        assert_read_or_refused(folder, bytes(data))


def test_up_with_a_bad_file_exits_2_lists_every_problem_and_creates_nothing(project):
    project.write("""
        machines:
          good: {}
          bad: {timout: 1m}
          keyless: {ssh: {key: nowhere}}
    """)
    error = project.json("up", status=2)["error"]
    assert [(each["file"], each["line"]) for each in error["problems"]] == [("encamp.yaml", 3), ("encamp.yaml", 4)]
    assert project.json("list") == []
    assert not list(project.home.glob("local/*"))
