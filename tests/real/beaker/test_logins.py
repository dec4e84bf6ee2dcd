"""Kerberos with MIT's own KDC, and TLS."""

import asyncio
import base64
import ctypes
import os
import ssl
import subprocess
from pathlib import Path

import pytest

from encamp.errors import PermanentError
from encamp.providers.beaker import BeakerProvider
from encamp.providers.beaker.options import BeakerOptions
from tests.providers.beaker_hub import PASSWORD, Hub, RefusedError
from tests.providers.support import closed_port
from tests.real.mrack import peer

pytestmark = pytest.mark.real

REALM = "LOCALHOST"  # which a client guesses from the hub's host name


class Data(ctypes.Structure):
    _fields_ = (("magic", ctypes.c_int), ("length", ctypes.c_uint), ("data", ctypes.c_char_p))


def check_ticket(encoded):
    """With the call that Beaker's server makes, which takes a bare request and no GSSAPI token."""
    krb5, context, session = ctypes.CDLL("libkrb5.so.3"), ctypes.c_void_p(), ctypes.c_void_p()
    assert krb5.krb5_init_context(ctypes.byref(context)) == 0
    raw = base64.b64decode(encoded)
    if krb5.krb5_rd_req(context, ctypes.byref(session), ctypes.byref(Data(0, len(raw), raw)), None, None, None, None):
        raise RefusedError("the ticket is not valid")
    return "alice"


@pytest.fixture
def kinit(project, hub, monkeypatch):
    bed, folder, port = Path(os.environ["TESTBED_BEAKER"]), project.folder, closed_port()
    [libraries] = bed.glob("usr/lib/*-linux-gnu")
    config = project.write(
        f"""
        [libdefaults]
        default_realm = {REALM}
        dns_lookup_kdc = false
        [realms]
        {REALM} = {{
          kdc = 127.0.0.1:{port}
          kdc_listen = 127.0.0.1:{port}
          kdc_tcp_listen = 127.0.0.1:{port}
          database_name = {folder}/principals
          key_stash_file = {folder}/stash
        }}
        [dbmodules]
        db_module_dir = {libraries}/krb5/plugins/kdb
        """,
        "krb5.conf",
    )
    shared = {"KRB5_CONFIG": config, "KRB5_KDC_PROFILE": config, "KRB5_KTNAME": folder / "hub.keytab"}
    for name, value in {**shared, "KRB5CCNAME": folder / "cache", "KRB5RCACHEDIR": folder}.items():
        monkeypatch.setenv(name, str(value))
        project.environ[name] = str(value)
    project.environ["LD_LIBRARY_PATH"] = str(libraries)
    monkeypatch.syspath_prepend(bed / "python")
    peer.run(project, bed / "usr/sbin/kdb5_util", "create", "-s", "-P", "master")
    for principal, keytab in (("alice", "alice.keytab"), ("HTTP/localhost", "hub.keytab")):
        peer.run(project, bed / "usr/sbin/kadmin.local", "addprinc", "-randkey", principal)
        peer.run(project, bed / "usr/sbin/kadmin.local", "ktadd", "-k", keytab, principal)
    hub.check_ticket = check_ticket
    with subprocess.Popen([bed / "usr/sbin/krb5kdc", "-n"], env=project.environ, stderr=subprocess.PIPE) as kdc:
        assert b"starting" in kdc.stderr.readline()
        yield lambda: peer.run(project, bed / "usr/bin/kinit", "-k", "-t", "alice.keytab", "alice")
        kdc.terminate()


def log_in(project, config):
    """What `doctor` would say."""

    async def diagnose():
        provider = BeakerProvider(BeakerOptions(config=str(project.write(config, "client.conf"))), project.home)
        try:
            return await provider.diagnose()
        except PermanentError as error:
            return str(error)
        finally:
            await provider.close()

    return asyncio.run(diagnose())


def test_kerberos_by_a_keytab_and_by_kinit(project, hub, kinit):
    plain = f'HUB_URL = "{hub.url}"\n'
    assert "run `kinit`" in log_in(project, plain)
    keytab = f'KRB_PRINCIPAL = "alice"\nKRB_KEYTAB = "{project.folder}/alice.keytab"\n'
    assert log_in(project, plain + keytab) == f"Beaker at {hub.url}, as alice"
    assert not (project.folder / "cache").exists()

    kinit()
    assert "HTTP/localhost@OTHER" in log_in(project, f'{plain}KRB_REALM = "OTHER"')
    assert log_in(project, f'{plain}PROXY_USER = "bob"') == f"Beaker at {hub.url}, as bob"
    assert peer.run(project, peer.program("bkr"), "job-list", "--mine") == "[]\n"


def test_a_hub_is_trusted_by_its_ca_cert_and_a_refused_password_is_not_shown(project, hub):
    subject = ("-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost")
    key = ("-newkey", "ed25519", "-nodes", "-keyout", "tls.key")
    peer.run(project, "openssl", "req", "-x509", *subject, *key, "-out", "ca.pem")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(project.folder / "ca.pem", project.folder / "tls.key")
    secure = Hub(tls)
    try:
        assert "check HUB_URL and CA_CERT" in log_in(project, secure.config())
        assert secure.calls == []
        trusting = secure.config(CA_CERT=project.folder / "ca.pem", AUTH_METHOD="oauth2", ACCESS_TOKEN=PASSWORD)
        assert log_in(project, trusting) == f"Beaker at {secure.url}, as alice"
        said = log_in(project, secure.config(PASSWORD="hunter2") + "SSL_VERIFY = False")
        assert "refused the login: Invalid username or password" in said
        assert "hunter2" not in said
    finally:
        secure.close()
