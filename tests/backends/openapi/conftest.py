from tests.support.upstream_fixtures import drive, serve  # noqa: F401
