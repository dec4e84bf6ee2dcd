"""What the OpenStack provider makes of files, templates and error bodies, and its choice of networks."""

import json
import shutil
from collections import Counter

import pytest

from encamp.errors import NoCapacityError, PermanentError, TransientError
from encamp.provider import Label, Request
from encamp.providers.openstack import errors, labels, placement
from encamp.spec.manifest import Manifest

HEAD = "defaults: {provider: openstack, size: small}\n"
HOT = "heat_template_version: 2018-08-31\n"
STACK = HEAD + "stacks: {s: {template: heat/top.yaml, environment_files: env/site.yaml}}"


def test_a_template_travels_with_all_it_names_and_reads_the_same_from_the_store(folder):
    folder.write("heat/top.yaml", HOT + "resources: {a: {type: parts/a.yaml}, b: {type: My::B}}")
    folder.write("heat/parts/a.yaml", HOT + "outputs: {o: {value: {get_file: ../../run.sh}}}")
    folder.write("env/site.yaml", "resource_registry: {base_url: ../heat, My::B: parts/a.yaml, My::C: OS::Heat::None}")
    folder.write("run.sh", "echo ${HOME} $${x}")
    spec = folder.spec(STACK, "stacks.s")
    files = spec["files"]
    assert json.loads(spec["template"])["heat_template_version"] == "2018-08-31"
    nested = json.loads(spec["template"])["resources"]["a"]["type"]
    assert json.loads(files["env/site.yaml"])["resource_registry"] == {"My::B": nested, "My::C": "OS::Heat::None"}
    assert files[json.loads(files[nested])["outputs"]["o"]["value"]["get_file"]] == "echo ${HOME} $${x}"

    manifest = folder.manifest(STACK)
    first = folder.compiled(manifest).graph({})["stacks.s"].spec
    shutil.rmtree(folder.path / "heat"), shutil.rmtree(folder.path / "env"), (folder.path / "run.sh").unlink()
    restored = Manifest.restored(manifest.stored(), manifest.bundle.contents)
    assert folder.compiled(restored).graph({})["stacks.s"].spec == first


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ("resources: {}", "is no Heat template"),
        ("- a", "must be a YAML mapping"),
        (HOT + "a: [b", "heat/top.yaml:2 is not valid YAML"),
        (HOT + "a: &a [*a]", "holds an alias of itself"),
        (HOT + "resources: {a: {type: top.yaml}}", "nest in a circle"),
        (HOT + "resources: {a: {type: gone.yaml}}", "cannot read"),
        (HOT + "a: {get_file: 'https://example.test/x'}", "is not fetched"),
        (HOT + "parameters: {a: {type: string}, b: {type: string}}", "no default for a;"),
        (HOT + "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "200,000 nodes"),
    ],
)
def test_a_faulty_template_is_named_with_its_cause(folder, template, words):
    folder.write("heat/top.yaml", template)
    folder.write("env/site.yaml", "parameters: {b: 1}")
    assert words in folder.problem(STACK).message


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("machines: {a: {}}", "needs one, or a volume with `boot: true`"),
        ("machines: {a: {image: i, volumes: [{size: 1G, mount: /srv}], external: true}}", "`mount` needs"),
        ("machines: {a: {image: i, volumes: [{size: 1G, boot: true}, {size: 1G, boot: true}]}}", "only one disk"),
        ("machines: {a: {image: i, openstack: {key_pair: k}}}", "needs that pair's private key"),
        ("machines: {a: {image: i, openstack: {metadata: {encamp.id: x}}}}", "is reserved"),
        ("machines: {a: {image: i, public_ip: true, openstack: {public_to: back}}}", "none of the machine's"),
        ("networks: {n: {cidr: 'fd00::/80', openstack: {ipv6_mode: slaac}}}", "needs a /64"),
        ("networks: {n: {openstack: {ipv6_cidr: 10.0.0.0/24}}}", "is IPv4"),
        ("volumes: {v: {}}", "needs one, such as 10GiB"),
        ("stacks: {s: {}}", "name its HOT file"),
    ],
)
def test_an_impossible_setting_is_refused_from_the_file_alone(folder, entry, words):
    assert words in folder.problem(HEAD + entry).message


def test_a_network_gets_a_router_when_any_machine_on_it_needs_one(folder):
    file = HEAD + "networks: {x: {}, y: {}}\nmachines:\n  a: {image: i, networks: [x, y]}\n"
    file += "  b: {image: i, networks: [x, y], %s}"

    def routers(settings):
        return [key for key in folder.graph(file % settings) if key.startswith("routers.")]

    assert routers("public_ip: false") == []
    assert routers("public_ip: true") == ["routers.x"]
    assert routers("public_ip: true, openstack: {public_to: y}") == ["routers.y"]


def test_the_longest_labels_fit_a_description():
    longest = {
        **dict.fromkeys((Label.ENV, Label.RESOURCE, Label.OWNER), "x" * 63),
        **dict.fromkeys((Label.ID, Label.STORE, Label.TOKEN, Label.EXPIRES), "1" * 10),
        Label.RETAIN: "true",
    }
    assert len(labels.to_text(longest)) <= 255
    assert labels.from_text(labels.to_text(longest)) == longest
    assert labels.from_text("encamp: somebody's note") == labels.from_text(None) == {}


@pytest.mark.parametrize(
    ("status", "body", "kind", "words"),
    [
        (403, {"forbidden": {"message": "Quota exceeded for cores: Requested 8"}}, NoCapacityError, "for cores"),
        (403, {"forbidden": {"message": "Policy doesn't allow it."}}, PermanentError, "Policy doesn't allow it"),
        (413, {"overLimit": {"message": "Maximum number of volumes allowed (1) exceeded"}}, NoCapacityError, "(1)"),
        (409, {"NeutronError": {"message": "No more IP addresses available"}}, NoCapacityError, "No more IP"),
        (400, {"explanation": "Bad.", "error": {"message": "Unknown type"}}, PermanentError, "400: Unknown type"),
        (404, {"errors": [{"detail": "No such provider"}]}, PermanentError, "No such provider"),
        (502, "<html><head><title>x</title></head><h1>Bad &amp; down</h1></html>", TransientError, "502: Bad & down"),
    ],
)
def test_each_services_errors_are_sorted_and_keep_their_words(status, body, kind, words):
    error = errors.classify("Service", status, body if isinstance(body, str) else json.dumps(body), "0")
    assert isinstance(error, kind)
    assert words in str(error)


@pytest.mark.parametrize(
    ("free", "spread", "placed"),
    [
        ((4, 3), "if-needed", {"a": 4}),
        ((3, 2), "if-needed", {"a": 2, "b": 2}),
        ((9, 9), "always", {"a": 2, "b": 2}),
        ((None, None), "if-needed", {"a": 4}),
        ((None, None), "always", {"a": 2, "b": 2}),
        ((3, 2), "never", None),
        ((2, 1), "if-needed", None),
    ],
)
def test_a_group_shares_one_network_of_a_pool_when_it_fits(free, spread, placed):
    offers = [[{"id": name, "name": name, "free": left} for name, left in zip("ab", free, strict=True)]]
    requests = [Request(f"machines.m{number}", "machine", "", "", {}, {}, {"offers": offers}) for number in range(4)]
    if placed is None:
        with pytest.raises(NoCapacityError, match="4 addresses are needed"):
            placement.choose(requests, spread)
    else:
        assert Counter(each["offers"][0][0]["id"] for each in placement.choose(requests, spread).values()) == placed
