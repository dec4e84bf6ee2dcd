import pytest

from encamp.errors import InputError
from encamp.spec import templates
from tests.clusters.conftest import TEMPLATE

FILE = "clusters: {k8s: {template: own}}"
HEAT = """
heat: {template: hot.yaml, parameters: {count: "${cluster.nodes}", gone: "${cluster.removed}"}}
outputs: {api_address: api, master_addresses: masters, node_addresses: nodes}
"""
HOT = "{parameters: {count: {}, gone: {}}, outputs: {api: {}, masters: {}, nodes: {}}}"


def problem(lab, text):
    with pytest.raises(InputError) as caught:
        lab.up(text)
    assert not lab.changes()
    (found,) = caught.value.problems
    return found


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ("template: kubernets", "did you mean 'kubernetes'"),
        ("template: own, parameters: {flavour: large}", "no such parameter; did you mean 'flavor'"),
        ("template: own, node: {count: 2}", "`masters` and `nodes` say how many"),
        ("template: own, master: {imag: x}", "did you mean 'image'"),
        ("template: own, masters: 0", "greater than or equal to 1"),
        ("template: own, node_count: 2", "unknown key"),
        ("template: kubernetes-heat", "needs image, flavor, external_network, pod_network"),
    ],
)
def test_a_bad_cluster_is_refused_with_its_line(lab, plane, settings, fix):
    found = problem(lab, f"clusters: {{k8s: {{{settings}}}}}")
    assert fix in found.message
    assert found.file.endswith("encamp.yaml")


@pytest.mark.parametrize(
    ("template", "file", "fix"),
    [
        (TEMPLATE.replace("parameters.flavor", "parameters.flavour"), "cluster.yaml", "is not declared"),
        (TEMPLATE.replace("package: package", ""), "cluster.yaml", "exactly one of package, heat"),
        (TEMPLATE + "  broken: [", "cluster.yaml", "YAML"),
        (TEMPLATE.replace("package: package", "package: nowhere"), "cluster.yaml", "package: 'nowhere' is no folder"),
        (HEAT.replace("count:", "size: 1, count:"), "cluster.yaml", "hot.yaml declares no such parameter"),
        (HEAT.replace('"${cluster.removed}"', "[]"), "cluster.yaml", "${cluster.removed}; map both"),
        (HEAT.replace("api_address: api", "api_address: apis"), "cluster.yaml", "no output 'apis'"),
        (HEAT.replace("hot.yaml", "cold.yaml"), "cluster.yaml", "cold.yaml"),
    ],
)
def test_a_bad_template_is_refused_before_anything_is_made(lab, plane, template, file, fix):
    (lab.folder / "own/cluster.yaml").write_text(template)
    (lab.folder / "own/hot.yaml").write_text(HOT)
    found = problem(lab, FILE)
    assert fix in found.message
    assert found.file.endswith(file)


def test_settings_are_the_roles_then_the_clusters_then_the_templates(lab, plane):
    lab.up("clusters: {k8s: {template: own, parameters: {flavor: large}, machine: {role: any}, master: {role: head}}}")
    records = lab.service().store.records(lab.status().id)
    found = [(records[key].spec["size"], records[key].profile["role"]) for key in sorted(lab.things())]
    assert found == [(None, "head"), ("large", "any")]


def test_the_files_own_steps_wait_for_the_cluster_and_its_outputs_can_be_used(lab, plane):
    (lab.folder / "site.yml").write_text("- hosts: all\n")
    planned = lab.plan("{clusters: {k8s: {template: own}}, configure: [{playbook: site.yml}]}")
    assert [change.key for change in planned.changes][-3:] == [
        "configure.k8s-cluster",
        "clusters.k8s",
        "configure.site",
    ]
    status = lab.up("{clusters: {k8s: {template: own}}, outputs: {api: '${clusters.k8s.api_address}'}}")
    assert status.outputs == {"api": "https://api.invalid:6443"}


def test_a_machine_cannot_take_the_name_of_a_clusters_group(lab, plane):
    found = problem(lab, "{clusters: {k8s: {template: own}}, machines: {k8s-node: {}}}")
    assert found.message.startswith("machines.k8s-node: the cluster k8s")


@pytest.mark.parametrize(
    ("cidr", "parameters", "words"),
    [
        ("10.96.4.0/24", "{}", "service_cidr 10.96.0.0/16 overlaps networks.lan"),
        ("10.99.4.0/24", "{pod_cidr: 10.96.0.0/15}", "pod_cidr 10.96.0.0/15 overlaps service_cidr"),
    ],
)
def test_ranges_that_clash_are_refused(lab, cidr, parameters, words):
    cluster = f"template: kubernetes, machine: {{networks: lan}}, parameters: {parameters}"
    assert words in problem(lab, f"networks: {{lan: {{cidr: {cidr}}}}}\nclusters: {{k8s: {{{cluster}}}}}").message


def test_a_cluster_that_stands_keeps_its_built_in_template_through_an_upgrade(lab, plane, monkeypatch):
    shipped = lab.folder / "shipped"
    shipped.mkdir()
    (lab.folder / "own").rename(shipped / "own")
    monkeypatch.setattr(templates, "_BUILT_IN", shipped)
    lab.up(FILE)
    before = lab.ids()
    (shipped / "own/cluster.yaml").write_text(TEMPLATE.replace("small", "large"))
    (shipped / "own/package/Install.yml").write_text("- hosts: masters\n")
    lab.up(FILE)
    assert (lab.ids(), [given["flavor"] for given in plane.given]) == (before, ["small"])
    lab.down()
    lab.up(FILE)
    assert plane.given[-1]["flavor"] == "large"
