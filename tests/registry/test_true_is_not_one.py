from tests.support.fake_plugin import Raw


def test_a_patch_from_1_to_true_takes_effect_and_is_kept(start_gateway, fake_plugin, tmp_path):
    entry = fake_plugin(lambda _: Raw(500), idempotent=True).entry(retry_count=0)
    gateway = start_gateway(entry)
    for value in (1, True):
        assert gateway.patch("fake", {"fallback": [{"value": value}]}).is_success
        assert gateway.result("work") is value
    gateway.stop()
    assert start_gateway(entry, directory=tmp_path).result("work") is True
