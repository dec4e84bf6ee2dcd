"""A cluster's own certificate authority."""

from __future__ import annotations

import secrets
import string
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from encamp.errors import InputError

LIFETIME = timedelta(days=3650)
_CLOCK_SKEW = timedelta(minutes=5)
_USES = (
    "digital_signature", "content_commitment", "key_encipherment", "data_encipherment", "key_agreement",
    "key_cert_sign", "crl_sign", "encipher_only", "decipher_only",
)  # fmt: skip


@dataclass(frozen=True, repr=False)
class Authority:
    """A CA, an administrator's login and a token to join with. They are PEM, and the token is as kubeadm takes it."""

    certificate: str
    key: str
    admin_certificate: str
    admin_key: str
    token: str

    @classmethod
    def new(cls, cluster: str) -> Authority:
        key, admin_key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
        name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, cluster)])
        certificate = (
            _draft(name, name, key.public_key(), datetime.now(UTC) + LIFETIME, "key_cert_sign", "crl_sign")
            .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
            .sign(key, hashes.SHA256())
        )
        admin = x509.Name(
            [
                x509.NameAttribute(NameOID.ORGANIZATION_NAME, "system:masters"),
                x509.NameAttribute(NameOID.COMMON_NAME, "encamp-admin"),
            ]
        )
        word = "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(22))
        return cls(
            certificate.public_bytes(serialization.Encoding.PEM).decode(),
            _pem(key),
            _for_client(certificate, key, admin, admin_key.public_key(), LIFETIME),
            _pem(admin_key),
            f"{word[:6]}.{word[6:]}",
        )

    @property
    def secrets(self) -> tuple[str, ...]:
        return self.key, self.admin_key, self.token

    def sign(self, request: str, lifetime: timedelta) -> str:
        """A client certificate for the request's subject. What else it asks for, such as to be a CA, is not granted."""
        try:
            asked = x509.load_pem_x509_csr(request.encode())
            is_sound, subject, public = asked.is_signature_valid, asked.subject, asked.public_key()
        except (ValueError, UnsupportedAlgorithm):
            fix = "make one with `openssl req -new -key KEY -subj /CN=USER`"
            raise InputError(f"that is not a certificate request in PEM; {fix}") from None
        if not is_sound:
            raise InputError("the request's signature does not match its key; make it again")
        if not subject.get_attributes_for_oid(NameOID.COMMON_NAME):
            raise InputError("the request names no user; make it with `-subj /CN=USER`")
        key = serialization.load_pem_private_key(self.key.encode(), None)
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        return _for_client(x509.load_pem_x509_certificate(self.certificate.encode()), key, subject, public, lifetime)


def _draft(
    issuer: x509.Name, subject: x509.Name, public: CertificatePublicKeyTypes, until: datetime, *uses: str
) -> x509.CertificateBuilder:
    since = datetime.now(UTC) - _CLOCK_SKEW
    usage = x509.KeyUsage(**{use: use in ("digital_signature", *uses) for use in _USES})
    return (
        x509.CertificateBuilder(issuer, subject, public, x509.random_serial_number(), since, until)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
    )


def _for_client(
    issuer: x509.Certificate,
    key: ec.EllipticCurvePrivateKey,
    subject: x509.Name,
    public: CertificatePublicKeyTypes,
    lifetime: timedelta,
) -> str:
    return (
        _draft(issuer.subject, subject, public, min(datetime.now(UTC) + lifetime, issuer.not_valid_after_utc))
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
        .decode()
    )


def _pem(key: ec.EllipticCurvePrivateKey) -> str:
    form = serialization.PrivateFormat.TraditionalOpenSSL
    return key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption()).decode()
