"""Private keys, and the certificate by which sites know the server."""

import ssl
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from flce.core.errors import InputError
from flce.core.files import write_private
from flce.live.membership.addresses import HostPort

VALID = timedelta(days=3_650)


def own_key(path: Path) -> ec.EllipticCurvePrivateKey:
    """Read a private key. If the file is not there, make it first."""
    if not path.exists():
        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        write_private(path, ec.generate_private_key(ec.SECP384R1()).private_bytes(*form))
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        key = serialization.load_pem_private_key(path.read_bytes(), None)
        if isinstance(key, ec.EllipticCurvePrivateKey):
            return key
    raise InputError(f"{path} is not a key that flce made. Name a new file, and flce makes one.")


def self_signed(key: ec.EllipticCurvePrivateKey, address: HostPort) -> bytes:
    """Invitations carry the certificate itself, so it needs no authority."""
    name, now = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "flce serve")]), datetime.now(UTC)
    host = x509.IPAddress(address.ip) if address.ip else x509.DNSName(address.host)
    since = now - timedelta(days=2)  # A site's clock may be slow.
    draft = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), since, now + VALID
    )
    draft = draft.add_extension(x509.SubjectAlternativeName([host]), critical=False)
    return draft.sign(key, hashes.SHA384()).public_bytes(serialization.Encoding.PEM)


def public_part(path: Path) -> str:
    """Return the certificates in a PEM file, without any key that lies beside them."""
    try:
        found = x509.load_pem_x509_certificates(path.read_bytes())
    except ValueError:
        raise InputError(f"{path} holds no certificate in PEM. Give that of the server.") from None
    return b"".join(each.public_bytes(serialization.Encoding.PEM) for each in found).decode()


def trusting(certificates: str) -> ssl.SSLContext:
    """Return a site's side of TLS, which trusts these certificates and no others."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.load_verify_locations(cadata=certificates)
    return context


def why_sites_would_refuse(certificate: Path, key: Path, address: HostPort) -> str | None:
    """Shake hands in memory as a site would, and return what fails."""
    server, there, back = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.MemoryBIO(), ssl.MemoryBIO()
    try:
        server.load_cert_chain(certificate, key, password=b"")
    except ssl.SSLError:
        return f"{key} is not its key, or has a passphrase"
    site = trusting(public_part(certificate)).wrap_bio(back, there, server_hostname=address.host)
    try:
        for side in (site, server.wrap_bio(there, back, server_side=True), site):
            with suppress(ssl.SSLWantReadError):
                side.do_handshake()
    except ssl.SSLCertVerificationError as error:
        return error.verify_message.rstrip(".")
    return None
