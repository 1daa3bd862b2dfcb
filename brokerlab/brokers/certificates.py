"""A lab's own certificate authority, and the one server certificate that it signs."""

import datetime
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_VALID_FOR = datetime.timedelta(days=365)
_AUTHORITY = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "brokerlab CA")])
_SERVER = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "brokerlab broker")])


@dataclass(frozen=True)
class TlsFiles:
    """PEM files. Anyone may read `ca`."""

    ca: Path
    certificate: Path
    key: Path


def issue(names: Iterable[str], addresses: Iterable[str], public: Path, private: Path) -> TlsFiles:
    """Write a new authority's certificate in `public`, and a server's with its key in `private`.

    The authority's key is never stored, so nothing else can be signed with it.
    """
    authority_key, server_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    alternatives: list[x509.GeneralName] = [*map(x509.DNSName, names)]
    alternatives += [x509.IPAddress(IPv4Address(address)) for address in dict.fromkeys(addresses)]
    authority = _draft(_AUTHORITY, authority_key, authority_key, is_authority=True)
    server = (
        _draft(_SERVER, server_key, authority_key, is_authority=False)
        .add_extension(x509.SubjectAlternativeName(alternatives), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    )
    pem = serialization.Encoding.PEM
    files = TlsFiles(public / "ca.pem", private / "server.pem", private / "server.key")
    for path, draft in ((files.ca, authority), (files.certificate, server)):
        path.write_bytes(draft.sign(authority_key, hashes.SHA256()).public_bytes(pem))
        path.chmod(0o644)
    files.key.touch(0o600)
    files.key.write_bytes(
        server_key.private_bytes(
            pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
    )
    return files


def _draft(
    subject: x509.Name,
    key: ec.EllipticCurvePrivateKey,
    signer: ec.EllipticCurvePrivateKey,
    *,
    is_authority: bool,
) -> x509.CertificateBuilder:
    """An unsigned certificate, with the extensions that strict verifiers such as Python's need."""
    now = datetime.datetime.now(datetime.UTC)
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    key_id = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
    signer_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(_AUTHORITY)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(hours=1))
        .not_valid_after(now + _VALID_FOR)
        .add_extension(x509.BasicConstraints(ca=is_authority, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(key_id, critical=False)
        .add_extension(signer_id, critical=False)
    )
