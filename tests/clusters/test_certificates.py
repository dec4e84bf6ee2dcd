import base64
import json

import pytest
import yaml
from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from encamp.errors import InputError, OperationError

TWO = "clusters: {one: {template: own}, two: {template: own}}"


def request_for(subject):
    return (
        x509.CertificateSigningRequestBuilder(x509.Name.from_rfc4514_string(subject))
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .sign(ec.generate_private_key(ec.SECP256R1()), hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
        .decode()
    )


def authorities(lab):
    config = yaml.safe_load(lab.service().render("lab", "kubeconfig"))
    return {
        each["name"]: x509.load_pem_x509_certificate(base64.b64decode(each["cluster"]["certificate-authority-data"]))
        for each in config["clusters"]
    }


def stored(lab):
    store = lab.service().store
    (environment,) = store.environments()
    return repr([environment, store.records(environment.id), store.events(environment.id, 0)])


def body(pem):
    return pem.splitlines()[1]


def test_a_request_is_signed_by_the_named_clusters_own_authority_as_a_client_and_no_more(lab, plane):
    lab.up(TWO)
    signed = x509.load_pem_x509_certificate(lab.service().sign("lab", request_for("CN=ada"), "two", 3600).encode())
    signed.verify_directly_issued_by(authorities(lab)["two"])
    with pytest.raises((ValueError, InvalidSignature)):
        signed.verify_directly_issued_by(authorities(lab)["one"])
    assert signed.subject.rfc4514_string() == "CN=ada"
    assert not signed.extensions.get_extension_for_class(x509.BasicConstraints).value.ca
    assert 3600 <= (signed.not_valid_after_utc - signed.not_valid_before_utc).total_seconds() <= 3901


def test_bad_requests_are_refused_with_the_fix(lab, plane):
    lab.up(TWO)
    for request, cluster, fix in (
        (request_for("CN=ada"), None, "--cluster: one, two"),
        (request_for("CN=ada"), "twoo", "did you mean 'two'"),
        ("hello", "one", "openssl req"),
        (request_for("O=staff"), "one", "names no user"),
    ):
        with pytest.raises(InputError, match=fix):
            lab.service().sign("lab", request, cluster)


def test_the_key_is_never_shown_and_goes_with_its_cluster(lab, plane):
    status = lab.up(TWO)
    keys = {given["cluster_name"]: body(given["cluster_ca_key"]) for given in plane.given}
    assert not any(key in json.dumps([status.to_json(), repr(lab.events)]) for key in keys.values())
    lab.up("clusters: {one: {template: own}}")
    assert (keys["one"] in stored(lab), keys["two"] in stored(lab)) == (True, False)
    lab.down()
    assert keys["one"] not in stored(lab)


def test_the_key_goes_when_creation_fails(lab, plane):
    lab.up("machines: {other: {}}")
    plane.failure = "kubeadm refused"
    with pytest.raises(OperationError, match=r"kubeadm refused \*\*\*"):
        lab.up("{machines: {other: {}}, clusters: {k8s: {template: own}}}")
    assert body(plane.given[0]["cluster_ca_key"]) not in stored(lab)
    assert list(lab.things()) == ["machines.other"]
