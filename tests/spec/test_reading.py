import codecs
import json

import pytest

from encamp.spec.manifest import Manifest, Source
from encamp.values import parse_duration, parse_size
from tests.spec.samples import FULL

PODMAN = "defaults: {provider: podman, image: x}\n"


def essence(blueprint):
    nodes = [node for options in blueprint.options.values() for option in options for node in option]
    for node in nodes:
        if node.kind == "playbook":
            del node.spec["files"]["encamp.yaml"]  # the project's folder holds the file itself
    fields = ("key", "kind", "site", "spec", "profile", "after", "uses", "external", "retain", "timeout")
    return blueprint.header, blueprint.sites, [[getattr(node, field) for field in fields] for node in nodes]


SAVED = {
    "BOM": FULL.encode("utf-8-sig"),
    "CRLF": FULL.replace("\n", "\r\n").encode(),
    "UTF-16 with CRLF": FULL.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian": codecs.BOM_UTF16_BE + FULL.encode("utf-16-be"),
    "UTF-16 with no BOM": FULL.encode("utf-16-le"),
    "document markers": f"---\n{FULL}...\n---\n".encode(),
    "spaced units": FULL.replace("4h", "4 h").replace("1GiB", "1 GiB").replace("512M", "0.5G").encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_reads_as_its_clean_form_however_it_was_saved(folder, form):
    assert essence(folder.blueprint(SAVED[form])) == essence(folder.blueprint(FULL))


def test_latin_1_is_refused_with_its_line(folder):
    assert str(folder.problem(b"\n# caf\xe9\n")).startswith("encamp.yaml:2: this is neither UTF-8")


def test_own_keys_beat_merged_ones_and_the_first_merged_beats_the_next(folder):
    graph = folder.graph("""
        machines:
          a: &a {role: a, os: a}
          b: &b {role: b, os: b, domain: b}
          c: {os: c, <<: [*a, *b]}
    """)
    assert [graph["machines.c"].profile[key] for key in ("role", "os", "domain")] == ["a", "c", "b"]


@pytest.mark.parametrize(
    ("written", "seconds"), [("4 h", 14400), ("90m", 5400), ("1h 30m", 5400), ("1.5 Days", 129600)]
)
def test_durations_take_any_usual_spelling(written, seconds):
    assert parse_duration(written) == seconds


@pytest.mark.parametrize("written", ["10G", "10GB", "10 GiB", "10gi", "10240M"])
def test_sizes_take_any_usual_spelling(written):
    assert parse_size(written) == 10 * 2**30


@pytest.mark.parametrize("written", [10, "0G", "0.1b", "-1G", "1,5G", "99999999P"])
def test_a_size_that_would_be_a_guess_or_nonsense_is_refused(written):
    with pytest.raises(ValueError, match="is not a size"):
        parse_size(written)


@pytest.mark.parametrize(
    "text", ["8.10", "8.1", "no", "True", "true", "007", "1e3", "0x10", "22:22", "2030-01-02", "-0"]
)
def test_written_text_is_kept_where_text_is_meant(folder, text):
    spec = folder.spec(f"""
        vars:
          v: {text}
        machines:
          a:
            provider: podman
            image: {text}
            environment: {{WHOLE: "${{vars.v}}", PART: "<${{vars.v}}>"}}
    """)
    assert (spec["image"], spec["environment"]) == (text, {"WHOLE": text, "PART": f"<{text}>"})


def test_free_variables_keep_their_types(folder):
    node = folder.graph("machines: {a: {vars: {n: 1, b: True, v: 8.10, t: no, l: [FALSE, ~]}}}")["machines.a"]
    assert node.profile["vars"] == {"n": 1, "b": True, "v": "8.10", "t": "no", "l": [False, None]}


def test_a_setting_is_the_machines_then_its_providers_then_the_files(folder):
    profile = folder.graph("""
        providers:
          here: {type: local, defaults: {role: provider, os: provider, vars: {b: provider, c: provider}}}
        defaults: {role: file, os: file, domain: file, user: file, vars: {a: file, b: file}}
        machines:
          a: {role: own, user: null, vars: {c: own}}
    """)["machines.a"].profile
    assert [profile[key] for key in ("role", "os", "domain", "user")] == ["own", "provider", "file", None]
    assert profile["vars"] == {"a": "file", "b": "provider", "c": "own"}


def test_a_default_that_means_nothing_to_a_provider_is_passed_over_in_silence(folder):
    blueprint = folder.blueprint("""
        defaults: {provider: local, image: x, ports: [80], user_data: {file: none}, podman: {privileged: true}}
        machines: {a: {user_data: null}, b: {}}
    """)
    assert (list(blueprint.options), blueprint.warnings) == (["machines.a", "machines.b"], [])


def test_a_machines_own_meaningless_setting_warns_if_harmless_and_else_is_refused(folder):
    (warning,) = folder.blueprint("machines: {a: {provider: local, image: x}}").warnings
    assert "passed over" in warning.message
    assert "means nothing to the local provider" in folder.problem("machines: {a: {ports: [80]}}").message


def test_own_user_data_replaces_the_defaults_whole(folder):
    text = PODMAN.replace("}", ", user_data: {file: site.yml}}") + "machines: {a: {user_data: {text: x}}}"
    assert "means nothing to the podman provider" in folder.problem(text).message


def test_a_count_numbers_its_machines_even_when_it_is_one(folder):
    graph = folder.graph('machines: {a: {count: 1}, b: {count: 2, role: "r${index}"}, c: {count: 0}}')
    roles = {key: node.profile["role"] for key, node in graph.items()}
    assert roles == {"machines.a-1": None, "machines.b-1": "r1", "machines.b-2": "r2"}


def test_a_member_may_not_share_a_name_with_another_machine(folder):
    assert "also called a-1" in folder.problem("machines: {a: {count: 1}, a-1: {}}").message


@pytest.mark.parametrize("count", [0, 1])
def test_a_network_goes_where_its_users_are_even_when_they_are_scaled_to_none(folder, count):
    text = f"networks: {{n: }}\nmachines: {{a: {{provider: podman, image: x, networks: n, count: {count}}}}}"
    assert folder.graph(text)["networks.n"].site.startswith("podman@")


def test_each_fallback_is_laid_over_the_machine_and_takes_its_own_providers_defaults(folder):
    options = folder.blueprint("""
        providers:
          box: {type: podman, defaults: {image: big}}
          local: {defaults: {role: spare}}
        machines:
          a: {provider: box, os: own, fallback: [{image: small}, {provider: local}]}
    """).options["machines.a"]
    nodes = [option[-1] for option in options]
    assert [(node.spec.get("image"), node.profile["role"], node.profile["os"]) for node in nodes] == [
        ("big", None, "own"),
        ("small", None, "own"),
        (None, "spare", "own"),
    ]


def test_the_files_providers_are_merged_over_the_users(folder):
    folder.write(
        "config/encamp/config.yaml",
        """
        providers:
          box: {type: podman, socket: /theirs, defaults: {image: theirs, role: theirs}}
          bare: {type: local}
          changed: {type: podman, socket: /theirs}
          unused: {type: podman, socket: "${secret.ENCAMP_TEST_UNSET}"}
        """,
    )
    blueprint = folder.blueprint("""
        providers: {box: {defaults: {role: ours}}, bare: null, changed: {type: local}}
        machines: {a: {provider: box}, b: {provider: bare}, c: {provider: changed}}
    """)
    node = blueprint.graph({})["machines.a"]
    assert (node.spec["image"], node.profile["role"]) == ("theirs", "ours")
    assert blueprint.sites[node.site].options["socket"] == "/theirs"
    assert [site.type for site in blueprint.sites.values()] == ["podman", "local", "local"]


def test_a_slip_in_the_users_configuration_is_reported_in_that_file(folder):
    path = folder.write("config/encamp/config.yaml", "providers:\n  box:\n    type: podman\n    sockt: x\n")
    problem = folder.problem("machines: {a: {provider: box, image: x}}")
    assert (problem.file, problem.line) == (str(path), 4)


def test_the_name_is_the_folders_unless_written(folder):
    assert Source(folder.write("My Lab/encamp.yaml", "machines: {a: }")).name({}) == "My-Lab"
    assert Source(folder.write("encamp.yaml", 'name: "ci-${vars.n}"')).name({"n": "7"}) == "ci-7"


def test_a_stored_manifest_compiles_to_the_same_blueprint_with_no_checkout(folder):
    manifest = folder.manifest(FULL)
    before = essence(folder.compiled(manifest))
    stored = json.loads(json.dumps(manifest.stored()))
    for name in ("encamp.yaml", "site.yml"):
        (folder.path / name).unlink()
    after = folder.compiled(Manifest.restored(stored, manifest.bundle.contents))
    assert essence(after) == before
    assert after.header.outputs["enabled"] is True


def test_the_most_machines_allowed_compile(folder):
    assert len(folder.graph("machines: {a: {count: 10000}}")) == 10_000
