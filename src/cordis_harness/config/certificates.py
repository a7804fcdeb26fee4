"""Checks a TLS certificate and its key before they are used."""

import ssl
from pathlib import Path

from cordis_protocol.findings import ConfigError, read_file


def pair_problem(cert: Path, key: Path) -> str | None:
    try:
        if b"CERTIFICATE-----" not in read_file(cert):
            return f"{cert} holds no certificate in PEM format"
        if b"PRIVATE KEY-----" not in read_file(key):
            return f"{key} holds no private key in PEM format"
        if b"ENCRYPTED" in read_file(key):
            return f"{key} is locked with a passphrase; unlock it with `openssl pkey`"
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key, password="")
    except ConfigError as error:
        return str(error)
    except ssl.SSLError as error:
        if error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            return f"{key} is not the key of {cert}"
        return f"{cert} or {key} is not usable ({error.reason or 'damaged'})"
    return None
