"""The boot scripts of `kubernetes-heat`, in guests. The image has no kubeadm, so each ends where it calls that."""

import hashlib
import os
import subprocess
from pathlib import Path

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from tests.support import eventually

pytestmark = [pytest.mark.real, pytest.mark.cloud_guest, pytest.mark.timeout(2400)]


def test_the_boot_scripts_prepare_the_kernel_and_write_what_the_real_kubeadm_accepts(lab, tmp_path):
    key = os.environ["TESTBED_SSH_KEY"]
    lab.cloud.make("compute", "/os-keypairs", "keypair", name="mine", public_key=Path(f"{key}.pub").read_text())
    before = lab.cloud.everything()
    lab.write("""
        clusters:
          k8s:
            template: kubernetes-heat
            provider: openstack
            ready: none
            parameters:
              {image: debian-12, flavor: m1.small, external_network: public, key_pair: mine, pod_network: /net.yaml}
    """)
    [cluster] = lab.json("up")["clusters"]
    [master], [node] = cluster["master_addresses"].values(), cluster["node_addresses"].values()
    public_address = lab.cloud.all("floatingips")[0]["floating_ip_address"]
    assert cluster["api_address"] == f"https://{public_address}:6443"
    config = tmp_path / "ssh_config"
    config.write_text(
        f"Host {node}\nProxyJump {public_address}\nHost *\nUser debian\nIdentityFile {key}\nBatchMode yes\n"
        "StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nConnectTimeout 30\n"
    )

    def inside(address, line):
        return subprocess.run(["ssh", "-F", config, address, line], capture_output=True, text=True, check=False).stdout

    def written(address):
        assert "kubeadm: not found" in eventually(
            lambda: inside(address, "cloud-init status --wait >&2; sudo tail /var/log/cloud-init-output.log"), 1200
        )
        switches = "cat /proc/sys/net/ipv4/ip_forward /proc/sys/net/bridge/bridge-nf-call-iptables"
        assert inside(address, switches).split() == ["1", "1"]
        file = tmp_path / f"{address}.yaml"
        file.write_text(inside(address, "sudo cat /etc/kubernetes/kubeadm.yaml"))
        return file

    init, join = written(public_address), written(node)

    kubeadm = Path(os.environ["TESTBED_KUBECTL"]).with_name("kubeadm")
    # The guest had no kubeadm to ask for its version.
    version = subprocess.check_output([kubeadm, "version", "-o", "short"], text=True)
    init.write_text(init.read_text().replace("kubernetesVersion: \n", f"kubernetesVersion: {version}"))
    for file in (init, join):
        subprocess.run([kubeadm, "config", "validate", "--config", file], check=True)
    authority = x509.load_pem_x509_certificate(inside(public_address, "sudo cat /etc/kubernetes/pki/ca.crt").encode())
    pin = hashlib.sha256(authority.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo))
    joining = yaml.safe_load(join.read_text())
    assert joining["nodeRegistration"] == {"name": "k8s-node-1"}
    assert joining["discovery"]["bootstrapToken"] == {
        "apiServerEndpoint": f"{master}:6443",
        "token": next(yaml.safe_load_all(init.read_text()))["bootstrapTokens"][0]["token"],
        "caCertHashes": [f"sha256:{pin.hexdigest()}"],
    }
    lab.run("down")
    assert lab.cloud.everything() == before


def test_a_boot_script_that_fails_ends_up_with_its_own_words(lab):
    before = lab.cloud.everything()
    lab.write("""
        on_failure: abort
        clusters:
          k8s:
            template: kubernetes-heat
            provider: openstack
            nodes: 0
            parameters:
              {image: debian-12, flavor: m1.small, external_network: public, pod_network: /net.yaml, signal: true}
    """)
    assert "kubeadm: not found" in lab.run("up", status=1).stderr
    assert lab.cloud.everything() == before
