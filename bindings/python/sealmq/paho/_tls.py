"""A node's own broker, which knows a client by its identity's certificate."""

import base64
import os
import ssl
from typing import Any

from paho.mqtt.client import Client

from .. import _native
from .._types import Folder


def connect(client: Client, identity: Folder, **options: Any) -> None:
    """Connects `client` to the identity's node, by mutual TLS. `options` go to `client.connect`,
    and may give another `host` or `port`."""
    host, port, *_ = _native.tls_material(identity)
    client.tls_set_context(tls_context(identity))
    client.connect(options.pop("host", host), options.pop("port", port), **options)


def tls_context(identity: Folder) -> ssl.SSLContext:
    """A context that presents the identity's certificate, and trusts only its node's CAs."""
    context = Renewing(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.identity = os.path.abspath(identity)
    context.load()
    return context


class Renewing(ssl.SSLContext):
    """Certificates renew themselves, so each connection takes the folder's newest."""

    identity: str

    def wrap_socket(self, *arguments: Any, **options: Any) -> ssl.SSLSocket:
        self.load()
        return super().wrap_socket(*arguments, **options)

    def load(self) -> None:
        _, _, cas, certificate, key = _native.tls_material(self.identity)
        self.load_verify_locations(cadata=b"".join(cas))
        # `ssl` reads a key only from a path. This one leads to memory.
        with open(os.memfd_create("sealmq"), "wb", buffering=0) as file:
            file.write(pem(b"CERTIFICATE", certificate) + pem(b"PRIVATE KEY", key))
            self.load_cert_chain(f"/proc/self/fd/{file.fileno()}")


def pem(label: bytes, der: bytes) -> bytes:
    return b"-----BEGIN %b-----\n%b-----END %b-----\n" % (label, base64.encodebytes(der), label)
