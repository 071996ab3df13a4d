"""The server's side of TLS."""

import ssl
from collections.abc import Iterable
from pathlib import Path

import trustme
from cryptography import x509

from loadgen.errors import CannotStart


def given_certificate(cert: Path, key: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        # An empty password makes an encrypted key an error, where OpenSSL would stop to ask.
        context.load_cert_chain(cert, key, password="")
    except OSError as error:
        raise CannotStart(f"cannot load {cert} and {key} as a PEM certificate and its plain key: {error}") from error
    return context


def throwaway_certificate(hosts: Iterable[str], ca_out: Path) -> ssl.SSLContext:
    """Only the authority's public certificate is left on disk."""
    authority = trustme.CA()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        authority.issue_cert(*hosts).configure_cert(context)
    except ValueError as error:
        raise CannotStart(f"cannot make a certificate for these hosts: {error}") from error
    try:
        if ca_out.is_file() and ca_out.stat().st_size and not _is_throwaway(ca_out.read_bytes()):
            raise CannotStart(f"{ca_out} holds something other than a throw-away CA; give --ca-out another name")
        ca_out.write_bytes(authority.cert_pem.bytes())
    except OSError as error:
        raise CannotStart(f"cannot write the CA certificate to {ca_out}: {error.strerror}") from error
    return context


def _is_throwaway(pem: bytes) -> bool:
    try:
        return pem.count(b"BEGIN") == 1 and "trustme" in x509.load_pem_x509_certificate(pem).issuer.rfc4514_string()
    except ValueError:
        return False
