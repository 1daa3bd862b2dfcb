"""Keys, signatures and X.509 identity certificates. All are Ed25519, and travel as base64."""

import hashlib
import re
from base64 import b64decode, b64encode
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import NameOID

REAL_IDENTITY = re.compile(r"person-[0-9a-f]{16}")
"""The form of a user's made-up national number, by which the checker finds one anywhere."""

# Fixed dates, since a simulated run depends on its seed alone. The second means no expiry.
_VALID = datetime(2024, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)
_CACHED = 1 << 15


class Subject(NamedTuple):
    """Whom a certificate, or a request for one, is about."""

    name: str
    role: str
    key: bytes


def derive(secret: str, *words: object) -> bytes:
    """32 bytes that only the secret and these words give."""
    return hashlib.sha256(repr((secret, *words)).encode()).digest()


def private_key(secret: str, owner: str) -> Ed25519PrivateKey:
    return Ed25519PrivateKey.from_private_bytes(derive(secret, "key", owner))


def real_identity(secret: str, user: int) -> str:
    return f"person-{derive(secret, 'identity', user).hex()[:16]}"


def sign(key: Ed25519PrivateKey, statement: bytes) -> str:
    return b64encode(key.sign(statement)).decode()


@lru_cache(_CACHED)  # In a simulation, all parties share each answer.
def has_signed(certificate: str, statement: bytes, signature: str) -> bool:
    """Whether the certificate's subject made this signature."""
    try:
        key = Ed25519PublicKey.from_public_bytes(subject_of(certificate).key)
        key.verify(b64decode(signature, validate=True), statement)
    except (InvalidSignature, ValueError):
        return False
    return True


def signing_request(key: Ed25519PrivateKey, name: str, role: str) -> str:
    """A PKCS #10 request, which proves that its sender holds the key."""
    request = x509.CertificateSigningRequestBuilder(_name(name, role)).sign(key, None)
    return b64encode(request.public_bytes(Encoding.DER)).decode()


def applicant_of(request: str) -> Subject:
    """Raises ValueError unless this is a signing request with a valid signature."""
    parsed = x509.load_der_x509_csr(b64decode(request))
    if not parsed.is_signature_valid:
        raise ValueError("the request is not signed with its own key")
    return _subject(parsed)


def issue(issuer_key: Ed25519PrivateKey, subject: Subject) -> str:
    """A certificate in the CA's name, signed with this key."""
    is_ca = subject.role == "ca"
    certificate = (
        x509.CertificateBuilder()
        .issuer_name(_name("ca", "ca"))
        .subject_name(_name(subject.name, subject.role))
        .public_key(Ed25519PublicKey.from_public_bytes(subject.key))
        .serial_number(1 + int.from_bytes(subject.key[:16]))
        .not_valid_before(_VALID[0])
        .not_valid_after(_VALID[1])
        .add_extension(x509.BasicConstraints(is_ca, 0 if is_ca else None), critical=True)
        .sign(issuer_key, None)
    )
    return b64encode(certificate.public_bytes(Encoding.DER)).decode()


@lru_cache(_CACHED)
def subject_of(certificate: str) -> Subject:
    """Raises ValueError unless this is a certificate."""
    return _subject(_load(certificate))


@lru_cache(_CACHED)
def has_issued(issuer: str, certificate: str) -> bool:
    try:
        _load(certificate).verify_directly_issued_by(_load(issuer))
    except (InvalidSignature, ValueError, TypeError):
        return False
    return True


def _load(certificate: str) -> x509.Certificate:
    return x509.load_der_x509_certificate(b64decode(certificate))


def _name(name: str, role: str) -> x509.Name:
    parts = (NameOID.COMMON_NAME, name), (NameOID.ORGANIZATIONAL_UNIT_NAME, role)
    return x509.Name([x509.NameAttribute(*part) for part in parts])


def _subject(parsed: x509.Certificate | x509.CertificateSigningRequest) -> Subject:
    name, role = (str(attribute.value) for attribute in parsed.subject)
    if not isinstance(key := parsed.public_key(), Ed25519PublicKey):
        raise ValueError("its key is not Ed25519")
    return Subject(name, role, key.public_bytes_raw())
