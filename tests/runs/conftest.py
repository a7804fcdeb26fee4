import pytest

from tests.support.runs import Site


@pytest.fixture
def site(start_gateway, fake_plugin, tmp_path, database_url):
    """On each kind of database."""
    return Site(start_gateway, fake_plugin, tmp_path, database_url)


@pytest.fixture
def local_site(start_gateway, fake_plugin, tmp_path):
    return Site(start_gateway, fake_plugin, tmp_path, None)


@pytest.fixture
def shared_site(start_gateway, fake_plugin, tmp_path, postgres_url):
    return Site(start_gateway, fake_plugin, tmp_path, postgres_url)
