import pytest

from cordis_harness.pipelines.files import matching_files


@pytest.mark.parametrize("pattern", ["x" * 300, "~no-such-user/a.yaml"], ids=["long", "home"])
def test_a_name_that_no_file_can_have_matches_nothing(tmp_path, pattern):
    assert matching_files(tmp_path, pattern) == []
