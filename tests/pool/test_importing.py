import re

import pytest
import yaml

from encamp.errors import InputError
from encamp.spec.host_files import read_hosts

CLEAN = {
    "n1": {"address": "192.168.100.101", "memory_mb": "65536", "ghz": "2.4", "ssd": "true", "room": "Zürich, 1"},
    "n2": {"address": "192.168.100.102", "memory_mb": "512", "ghz": "3.25"},
}
PLAIN = """name,address,memory_mb,ghz,ssd,room
n1,192.168.100.101,65536,2.4,true,"Zürich, 1"
n2,192.168.100.102,512,3.25,,
"""
SAVED = (
    "Lab hosts, by name;;;;;;\r\n;;;;;;\r\nNAME;Address; Memory (MB) ;GHz;SSD;Room;\r\n"
    "n1 ;192.168.100.101;65.536;2,4;TRUE;Zürich, 1;\r\n;;;;;;\r\n\r\nn2;192.168.100.102;512;3,25;;;\r\n"
    "Total;;66.048;;;;"
)
YAML = """
n1: {address: 192.168.100.101, memory_mb: 65536, ghz: 2.4, ssd: True, room: "Zürich, 1"}
n2: {address: 192.168.100.102, Memory_MB: 512, ghz: 3.25, ssd: }
"""
LISTED = YAML.replace("n1: {", "- {name: n1, ").replace("n2: {", "- {name: n2, ")

SAME = {
    "plain.csv": PLAIN.encode(),
    "no-suffix": PLAIN.encode(),
    "mac.csv": PLAIN.replace("\n", "\r").encode(),
    "quoted.csv": PLAIN.replace("65536", '"65,536"').encode(),
    "units.csv": PLAIN.replace("2.4", "\uff12.4 GHz").replace("65536", "6.5536E+04").encode(),
    "bom.csv": SAVED.encode("utf-8-sig"),
    "windows.csv": f"sep=;\r\n{SAVED}".encode("cp1252"),
    "spaces.csv": SAVED.replace("65.536", "65\u00a0536").encode(),
    "unicode.txt": SAVED.replace(";", "\t").encode("utf-16"),
    "mapping.yaml": YAML.encode(),
    "list.yml": LISTED.encode(),
    "under-hosts.yaml": f"hosts:{LISTED}".encode(),
}


@pytest.mark.parametrize("name", SAME)
def test_every_form_gives_the_same_hosts(tmp_path, name):
    (tmp_path / name).write_bytes(SAME[name])
    assert read_hosts(str(tmp_path / name)) == CLEAN


def test_what_only_looks_like_a_number_is_left_alone(tmp_path):
    (tmp_path / "a.csv").write_text('name;slots;os;ghz;rack\n007;1,2;8.10;2,5;="01"\n008;1,2,5;9;3;02\n')
    assert read_hosts(str(tmp_path / "a.csv"))["007"] == {"slots": "1,2", "os": "8.10", "ghz": "2.5", "rack": "01"}


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("a.csv", "node,gpu\nn1,a100", "no column is called `name`"),
        ("a.csv", "name,gpu\n", "has no hosts"),
        ("a.csv", "name,gpu,GPU\nn1,a,b", ":1: two columns are called 'gpu'"),
        ("a.csv", "name,ghz\nn1,2,4", ":2: '4' is in a column that has no name"),
        ("a.csv", "name,gpu\n,a100", ":2: this row has no name"),
        ("a.csv", "name,gpu\nn1,a\n\nN1,b", ":4: N1 is on line 2 too"),
        ("a.csv", 'name,gpu\nn1,"a\nn2,b', ":2: cannot be read as CSV"),
        ("a.csv", "name;gpu\nn1,a100", ":2: 'n1,a100' is one cell"),
        ("a.csv", "name;memory_mb\nn1;65,536", ":2: memory_mb is '65,536', which could be 65536 or 65.536"),
        ("a.csv", "name;serial\nn1;1,23E+11", "the spreadsheet has lost its value"),
        ("a.csv", "name,port\nn1,22\nn2,0", ":3: port is where"),
        ("a.xlsx", "PK\x03\x04", "save its sheet as CSV"),
        ("a.yaml", "n1: {}\nn2: {disks: [1, 2]}", ":2: disks must be one value"),
        ("a.yaml", "- {gpu: a100}", "has no `name`"),
        ("a.yaml", "n1: {}\nn1: {}", "duplicate key"),
    ],
)
def test_a_faulty_file_names_its_cause(tmp_path, name, text, said):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError) as raised:
        read_hosts(str(tmp_path / name))
    assert said in str(raised.value)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "hosts",
            "[gpu]\nn[1:2] ansible_port=2222 ansible_password=s3cret bmc_password=s3cret\n"
            "[lab:children]\ngpu\n[lab:vars]\ncores=8\nansible_user=ops\n",
        ),
        (
            "hosts.yaml",
            "lab:\n  vars: {cores: 8, ansible_user: ops, api_token: s3cret, disks: [1]}\n"
            "  children:\n    gpu:\n      hosts:\n        n[1:2]: {ansible_port: 2222}\n",
        ),
    ],
    ids=["ini", "yaml"],
)
def test_an_ansible_inventory_gives_logins_variables_and_groups_but_no_secrets(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    (tmp_path / "host_vars").mkdir()
    (tmp_path / "host_vars" / "n2.yml").write_text("ansible_host: 192.0.2.2")
    shared = {"port": "2222", "user": "ops", "cores": "8", "group.gpu": "true", "group.lab": "true"}
    assert read_hosts(str(tmp_path / name)) == {"n1": shared, "n2": {**shared, "address": "192.0.2.2"}}


def test_importing_again_updates_and_a_dry_run_does_not(lab):
    lab.add(n1="rack=7", n3="")
    file = lab.write(PLAIN, "hosts.csv")
    expected = {"added": ["n2"], "updated": ["n1"], "unchanged": [], "skipped": {}}
    assert lab.pool("import", file, "--dry-run") == lab.pool("import", file) == expected
    assert lab.pool("import", file)["unchanged"] == ["n1", "n2"]
    assert [host["properties"] for host in lab.pool("list")] == [{**CLEAN["n1"], "rack": "7"}, CLEAN["n2"], {}]


def test_an_inventory_keeps_any_printable_text_and_names_what_it_leaves_out(tmp_path):
    kept = {"hall": "North\u00a0hall", "word": "\u0645\u06cc\u200c\u0631\u0648\u0645", "new": "\U0001fae8"}
    others = {"notes": "two\nlines", "disks": [1], "later": "{{ x }}", "api_token": "s3cret", "ansible_become": True}
    (tmp_path / "hosts.yaml").write_bytes(yaml.safe_dump({"all": {"hosts": {"n1": kept | others}}}).encode())
    warnings = []
    assert read_hosts(str(tmp_path / "hosts.yaml"), warnings.append) == {"n1": kept}
    assert [re.search("variable (.*) is left out", each)[1] for each in warnings] == [
        "api_token",
        "disks",
        "later",
        "notes",
    ]
