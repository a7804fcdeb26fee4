"""What a failure to connect proves, from either HTTP client."""

import errno
import socket

import pytest

from cordis_runtime.transport import connect_problem, is_out_of_resources


def caused_by(cause):
    error = ConnectionError()
    error.__cause__ = cause
    return error


def said(words, path=""):
    return ConnectionError(f"error sending request for url (http://a.test/{path}): {words}")


@pytest.mark.parametrize(
    ("error", "is_exhausted", "problem"),
    [
        (caused_by(socket.gaierror(socket.EAI_NONAME, "")), False, "its name does not resolve"),
        (said("dns error: failed to lookup address"), False, "its name does not resolve"),
        (caused_by(OSError(errno.EMFILE, "")), True, None),
        (said(f"dns error: Too many open files (os error {errno.EMFILE})"), True, None),
        (caused_by(ConnectionRefusedError(errno.ECONNREFUSED, "")), False, None),
        (said(f"refused (os error {errno.ECONNREFUSED})", "certificate"), False, None),
    ],
)
def test_both_clients_errors_have_the_same_causes(error, is_exhausted, problem):
    assert (is_out_of_resources(error), connect_problem(error, "")) == (is_exhausted, problem)
