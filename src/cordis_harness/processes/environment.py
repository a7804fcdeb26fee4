"""Which variables a child process inherits."""

import re
from collections.abc import Mapping

# Places and preferences: none is a credential, or leads to one as SSH_AUTH_SOCK does.
_HARMLESS = re.compile(
    r"""
    PATH | HOME | USER | LOGNAME | SHELL | TERM | TZ | TMPDIR | LANG | LANGUAGE | LC_[A-Z]+
    | XDG_(CACHE|CONFIG|DATA|STATE)_HOME | LD_LIBRARY_PATH | CUDA_VISIBLE_DEVICES
    | SSL_CERT_(FILE|DIR) | (REQUESTS|CURL)_CA_BUNDLE | NODE_EXTRA_CA_CERTS | GIT_SSL_CAINFO
    | VIRTUAL_ENV | CONDA_PREFIX | PYTHON(PATH|HOME|UTF8|UNBUFFERED|DONTWRITEBYTECODE)
    | PYENV_(ROOT|VERSION) | NODE_PATH | NVM_DIR | VOLTA_HOME | (ASDF|MISE)_DATA_DIR | JAVA_HOME
    | UV_(CACHE_DIR|TOOL_DIR|PYTHON|PYTHON_INSTALL_DIR|NATIVE_TLS|OFFLINE) | PIP_CERT
    | (?i: NPM_CONFIG_(CACHE|PREFIX|CAFILE) | NO_PROXY ) | OMP_NUM_THREADS
    | HF_HOME | HF_HUB_(OFFLINE|DISABLE_[A-Z_]+) | DO_NOT_TRACK
    | OTEL_SDK_DISABLED | OTEL_TRACES_EXPORTER
    """,
    re.VERBOSE,
)
_ADDRESSES = re.compile(
    r"""
    (?i: (HTTPS?|ALL)_PROXY | NPM_CONFIG_REGISTRY ) | (PIP|UV)_(EXTRA_)?INDEX_URL
    | UV_(DEFAULT_)?INDEX | HF_ENDPOINT | OTEL_EXPORTER_OTLP_(TRACES_)?ENDPOINT
    """,
    re.VERBOSE,
)
_USER_AND_PASSWORD = re.compile(r"(^|://)[^/\s]*@")


def inheritable(environ: Mapping[str, str]) -> dict[str, str]:
    """The harmless variables, and those that name a proxy or an index, less any credentials.

    Leaving such an address out would send the child past the proxy, or to a public index.
    """
    inherited = {}
    for name, value in environ.items():
        if _HARMLESS.fullmatch(name):
            inherited[name] = value
        elif _ADDRESSES.fullmatch(name) and "@" not in (
            url := _USER_AND_PASSWORD.sub(r"\1", value)
        ):
            inherited[name] = url
    return inherited
