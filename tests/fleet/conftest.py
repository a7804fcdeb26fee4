import itertools

import pytest


@pytest.fixture
def start_server(tmp_path, request):
    numbers = itertools.count()

    def start(kind, *options):
        server = kind(tmp_path / f"server{next(numbers)}", *options)
        request.addfinalizer(server.kill)
        return server

    return start
