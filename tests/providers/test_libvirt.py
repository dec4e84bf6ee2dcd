"""What the libvirt provider decides with no libvirt. tests/real/libvirt has the rest."""

import errno
import io
import json
import lzma
import os
import struct
from contextlib import closing
from ipaddress import IPv4Network

import pycdlib
import pytest

from encamp.errors import InputError, PermanentError, SettingError, TransientError
from encamp.provider import Machine, Request
from encamp.providers.libvirt import LibvirtProvider, images, network, seed
from encamp.providers.libvirt.options import LibvirtOptions
from encamp.providers.libvirt.virsh import Virsh
from tests.providers.support import Canned, Lookups, closed_port

HEAD = "defaults: {provider: libvirt, image: a.qcow2}\nnetworks: {net: {}}\nvolumes: {data: {size: 1GiB}}\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("providers: {libvirt: {uri: 'qemu:///session'}}\nmachines: {a: {}}", "cannot make networks"),
        ("providers: {libvirt: {uri: 'xen:///system'}}\nmachines: {a: {}}", "not a system QEMU"),
        ("providers: {libvirt: {subnets: 10.0.0.0/28}}\nmachines: {a: {}}", "from /8 to /24"),
        ("machines: {a: {image: null}}", "qcow2 cloud image"),
        ("machines: {a: {cpus: 0.5}}", "whole CPUs"),
        ("machines: {a: {memory: 512B}}", "write the unit"),
        ("machines: {a: {networks: [net, net]}}", "a network twice"),
        ("machines: {a: {count: 2, networks: [{network: net, address: 10.0.0.5}]}}", "a-1 and a-2 both ask for"),
        ("machines: {a: {volumes: [data, data]}}", "a volume twice"),
        ("machines: {a: {count: 2, volumes: [data]}}", "a-1, a-2 name it"),
        ("machines: {a: {volumes: [{volume: data, boot: true}]}}", "made from the image"),
        ("machines: {a: {volumes: [{volume: data, device: /dev/vdc}]}}", "the output `devices`"),
        ("machines: {a: {external: true, volumes: [data]}}", "no disk to an external domain"),
        ("machines: {a: {libvirt: {checksum: abc}}}", "64 hex digits"),
    ],
)
def test_what_cannot_work_is_bad_input(folder, text, words):
    with pytest.raises(InputError, match=words):
        folder.blueprint(HEAD + text)


def test_a_session_is_refused_when_the_environment_names_it(folder, monkeypatch):
    monkeypatch.setenv("LIBVIRT_DEFAULT_URI", "qemu:///session")
    with pytest.raises(InputError, match="set `uri: qemu:///system`"):
        folder.blueprint(HEAD + "machines: {a: {}}")


@pytest.mark.parametrize(
    ("uri", "said", "kind", "words"),
    [
        ("qemu:///system", "Failed to connect socket to 'sock': Permission denied", PermanentError, "group `libvirt`"),
        ("qemu:///system", "authentication unavailable: no polkit agent", PermanentError, "group `libvirt`"),
        ("qemu:///system", "Failed to connect socket to 'sock': No such file", TransientError, "libvirt's daemon"),
        ("qemu+ssh://lab.test/system", "Permission denied (publickey)", TransientError, "with no question"),
    ],
)
def test_a_failed_connection_names_its_fix(tmp_path, monkeypatch, run, uri, said, kind, words):
    fake = tmp_path / "virsh"
    fake.write_text(f'#!/bin/sh\nprintf "error: %s\\n" "failed to connect to the hypervisor" "{said}" >&2\nexit 1\n')
    fake.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(kind, match=words):
        run(Virsh(uri).run("version"))

    fake.unlink()
    with pytest.raises(PermanentError, match="install libvirt-clients"):
        run(Virsh(uri).run("version"))


def test_the_seed_has_the_users_data_untouched_and_the_key_beside_it():
    spec = {"hostname": "db.lab.test", "ssh": "ssh-ed25519 AAAA", "user": "me", "user_data": "#!/bin/sh\necho é\n"}
    iso = pycdlib.PyCdlib()
    iso.open_fp(io.BytesIO(seed.build("id", spec, ["52:54:0a:00:00:02", "52:54:0a:00:01:02"])))

    def read(name):
        iso.get_file_from_iso_fp(content := io.BytesIO(), rr_path=f"/{name}")
        return content.getvalue().decode()

    assert read("user-data") == spec["user_data"]
    assert json.loads(read("meta-data"))["public-keys"] == [spec["ssh"]]
    assert [each["dhcp4"] for each in json.loads(read("network-config"))["ethernets"].values()] == [True, True]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "cannot read .*disk.img: No such file"),
        (b"", "is no qcow2 file"),
        (b"<html>Not found</html>", "is a web page"),
        (struct.pack(">4sIQ", b"QFI\xfb", 3, 528), "needs another file"),
        (struct.pack(">4sI64xQ", b"QFI\xfb", 3, 4), "needs another file"),
    ],
)
def test_an_image_that_is_no_whole_qcow2_file_is_refused(tmp_path, run, content, words):
    if content is not None:
        (tmp_path / "disk.img").write_bytes(content)
    lookups = Lookups()
    lookups.dry_run = True
    with pytest.raises(SettingError, match=words):
        run(images.Shelf(None, tmp_path, lookups).resolve("disk.img", str(tmp_path), None))


@pytest.mark.parametrize("flags", [0, 2**62], ids=["plain", "compressed"])
def test_an_image_that_is_cut_short_is_refused(tmp_path, run, flags):
    header = struct.pack(">4sI12xIQ4xIQ", b"QFI\xfb", 3, 9, 2**15, 1, 512)
    clusters = [header, struct.pack(">Q", 1024), struct.pack(">Q", flags | 1536), b"data"]
    whole, lookups = b"".join(each.ljust(512, b"\0") for each in clusters), Lookups()
    lookups.dry_run = True

    def resolve(length):
        (tmp_path / "disk.img").write_bytes(whole[:length])
        return run(images.Shelf(None, tmp_path, lookups).resolve("disk.img", str(tmp_path), None))

    assert resolve(2048)["size"] == 2**15
    for length in (30, 512, 1100, 1536):
        with pytest.raises(SettingError, match="is cut short"):
            resolve(length)


@pytest.mark.parametrize(
    ("url", "kind", "words"),
    [
        ("http://me:s3cret@[::1/a", SettingError, "is no URL"),
        ("http://me:s3cret/s3cret@HOST/a", SettingError, "is no URL"),
        ("http://me:s3cret?s3cret@HOST/a", SettingError, "is no URL"),
        ("http://me:s3cret€@HOST/missing", SettingError, "is no URL|answers 404"),
        ("ftp://me:s3cret@HOST/a", SettingError, "cannot fetch"),
        ("http://me:s3cret@CLOSED/a", SettingError, "cannot download"),
        ("http://me:s3cret@HOST/missing?token=s3cret", SettingError, "/missing answers 404"),
        ("http://me:s3cret@HOST/busy?token=s3cret", TransientError, "503"),
        ("http://me:s3cret@HOST/", SettingError, "is a web page"),
    ],
)
def test_a_url_that_gives_no_image_fails_a_dry_run_and_keeps_its_secrets(tmp_path, run, url, kind, words):
    lookups = Lookups()
    lookups.dry_run = True
    with closing(Canned()) as web:
        web.answer("GET /", "\n<!DOCTYPE html><title>Log in</title>")
        web.answer("GET /missing", status=404)
        web.answer("GET /busy", status=503)
        url = url.replace("HOST", web.url.removeprefix("http://")).replace("CLOSED", f"127.0.0.1:{closed_port()}")
        with pytest.raises(kind, match=words) as raised:
            run(images.Shelf(None, tmp_path, lookups).resolve(url, str(tmp_path), None))
    assert "s3cret" not in str(raised.value)


def test_a_full_disk_is_not_blamed_on_the_image(tmp_path, run, monkeypatch):
    def full(**_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "disk.xz").write_bytes(lzma.compress(b""))
    monkeypatch.setattr(images.tempfile, "TemporaryFile", full)
    lookups = Lookups()
    lookups.progress = lambda message: None
    with pytest.raises(PermanentError, match="has no room"):
        run(images.Shelf(None, tmp_path, lookups).resolve("disk.xz", str(tmp_path), None))


def test_a_cidr_that_would_hide_a_route_of_this_computer_is_warned_of(tmp_path, run, monkeypatch):
    async def no_networks(virsh):
        return []

    monkeypatch.setattr(network, "_documents", no_networks)
    monkeypatch.setattr(network, "_routed_here", lambda: [IPv4Network("192.168.1.0/24")])
    kind, lookups = network.VirtualNetwork(LibvirtProvider(LibvirtOptions(uri="qemu:///system"), tmp_path)), Lookups()
    for cidr in ("192.168.1.0/25", "192.168.2.0/24"):
        run(kind.check(Request("networks.a", "network", "", "", {}, {"cidr": cidr}), lookups))

    (warning,) = lookups.warnings
    assert "route to 192.168.1.0/24" in warning


def test_init_writes_an_images_path_as_seen_from_the_file(project):
    project.write("", "base.qcow2")
    project.run("init", "--provider", "libvirt", "--image", "base.qcow2", "-f", "lab")
    assert f'provider: libvirt\n  image: "..{os.sep}base.qcow2"' in (project.folder / "lab/encamp.yaml").read_text()


@pytest.mark.parametrize(
    ("image", "risks"),
    [
        ("${images.base.id}", []),
        ("/etc/${images.base.id}", ["image"]),
        ("${machines.a.id}", ["image"]),
        ("built:6d1c0f0e-5b0a-4c53-9d5e-656e63616d70", ["image"]),  # it could be another owner's
    ],
)
def test_only_an_image_of_the_same_file_is_no_risk_to_a_server(image, risks):
    assert list(LibvirtProvider.risks(Machine(image=image), {})) == risks
