import pytest

from tests.credentials.world import Issuer, Vendor


@pytest.fixture(scope="session")
def running_issuer(tmp_path_factory):
    issuer = Issuer(tmp_path_factory.mktemp("issuer"))
    yield issuer
    issuer.stop()


@pytest.fixture
def issuer(running_issuer):
    """The vendor's."""
    yield running_issuer
    running_issuer.control(ttl=3600, delay=0, down=0, registration=1)


@pytest.fixture(scope="session")
def vendor(tmp_path_factory, running_issuer):
    vendor = Vendor(tmp_path_factory.mktemp("vendor"), running_issuer)
    yield vendor
    vendor.kill()
