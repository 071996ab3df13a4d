"""Whose certificates are trusted, and for which name."""

import ssl
import sys
from contextlib import suppress
from urllib.parse import SplitResult, urlsplit

import truststore
from truststore import _ssl_constants

from loadgen.errors import CannotStart
from loadgen.plan.model import Target
from loadgen.secrets.variables import TEMPLATE


def public_url(target: Target) -> SplitResult:
    """The target's URL as the server knows it: with the plan's Host header, if it has one, in place of the address."""
    url = urlsplit(target.url or "")
    for name, value in target.headers.items():
        if name.lower() == "host" and not TEMPLATE.search(value):
            with suppress(ValueError):
                public = urlsplit(url._replace(netloc=value.strip()).geturl())
                if public.port != 0 and (public.hostname or "").encode("idna"):
                    return public
    return url


def server_names(target: Target) -> list[str]:
    """For SNI and the certificate's check, best first. The plan gives both, so a certificate for either will do."""
    return list(dict.fromkeys(url.hostname or "" for url in (public_url(target), urlsplit(target.url or ""))))


def tls_context(target: Target, *, with_system_authorities: bool = False) -> ssl.SSLContext:
    """A `ca_file` replaces the system's authorities, unless they are asked for too."""
    try:
        if target.ca_file and not with_system_authorities:
            context = ssl.create_default_context(cafile=target.ca_file)
        else:
            context = _system_context()
            if target.ca_file:
                context.load_verify_locations(target.ca_file)
    except OSError as error:
        raise CannotStart(f"Cannot use target.ca_file {target.ca_file}: {error}") from None
    if target.cert_file:
        try:
            # An empty password, or OpenSSL would ask for one on the terminal.
            context.load_cert_chain(target.cert_file, target.key_file, password="")
        except OSError as error:
            raise CannotStart(f"Cannot use the client certificate {target.cert_file} and its key: {error}") from None
    context.set_alpn_protocols(["http/1.1"])
    return context


def _system_context() -> ssl.SSLContext:
    # truststore sets options through the parent of the class in use. Under gevent, those setters recurse for ever.
    _ssl_constants._original_super_SSLContext = ssl.SSLContext  # type: ignore[assignment]
    system = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    loaded = system.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_hostname="localhost").context
    loaded.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    # Its socket class cannot call gevent's handshake. `wrap_socket` itself checks a socket that has shaken hands.
    loaded.sslsocket_class = ssl.SSLSocket
    if sys.platform == "darwin":
        # The keychain judges each connection. This adds the authorities of SSL_CERT_FILE.
        system.load_default_certs()
        return system
    # Elsewhere truststore only finds the system's file, which it would read again for each connection: 7 ms.
    return loaded
