"""HTTP clients for servers on this machine."""

import ssl

import httpx

# Left to itself, each client reads every public root certificate, which takes 60 ms.
_TRUSTS_NOBODY = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def local_client(*, verify=None, timeout=60, **options):
    """It uses no proxy. For TLS, `verify` is a context that trusts the server."""
    verify = verify or _TRUSTS_NOBODY
    return httpx.Client(verify=verify, timeout=timeout, trust_env=False, **options)
