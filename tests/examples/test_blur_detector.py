"""The blur detector, started by a gateway, on pictures that are drawn here."""

import base64

import httpx
import pytest

from tests.support.gateway import Gateway
from tests.support.processes import ROOT, needs_module


@pytest.fixture(scope="module")
def cv2():
    needs_module("cv2")
    import cv2

    return cv2


@pytest.fixture(scope="module")
def gateway(cv2, tmp_path_factory):
    entry = {"name": "blur", "path": str(ROOT / "examples/blur-detector")}
    gateway = Gateway(tmp_path_factory.mktemp("blur"), {"plugins": [entry]})
    gateway.wait_for("blur")
    yield gateway
    gateway.stop()


@pytest.fixture(scope="module")
def scene(cv2):
    import numpy as np

    random, picture = np.random.default_rng(0), np.full((480, 640, 3), 128, np.uint8)
    for x, y, radius in random.integers([0, 0, 5], [640, 480, 60], (150, 3)).tolist():
        cv2.circle(picture, (x, y), radius, random.integers(0, 256, 3).tolist(), -1, cv2.LINE_AA)
    return picture


def as_params(data, **more):
    return {"image_base64": base64.b64encode(data).decode(), **more}


def test_the_score_follows_the_blur(gateway, cv2, scene):
    def verdict(picture, **more):
        return gateway.result("blur_detector", as_params(cv2.imencode(".jpg", picture)[1], **more))

    softer = [cv2.GaussianBlur(scene, (0, 0), sigma) for sigma in (1, 3, 6)]
    verdicts = [verdict(picture) for picture in (scene, *softer)]
    scores = [each["blur_score"] for each in verdicts]
    assert scores == sorted(set(scores))
    assert [each["is_blurry"] for each in verdicts] == [False, False, True, True]
    assert verdict(cv2.blur(scene, (21, 1)))["is_blurry"], "shake in one direction"
    assert not verdict(scene // 4)["is_blurry"], "dark is not blurred"
    assert verdict(softer[0], threshold=0.1)["is_blurry"]


def test_a_file_can_be_named_on_the_command_line(gateway, cv2, scene, tmp_path):
    cv2.imwrite(tmp_path / "photo.png", scene)
    called = gateway.cli("call", "blur_detector", f"image_base64=@{tmp_path / 'photo.png'}")
    assert '"is_blurry": false' in called.stdout


def test_what_cannot_be_judged_is_refused_in_the_plugins_words(gateway, cv2, scene):
    for data, words in [
        (b"", "could not be read"),
        (b"not a picture", "could not be read"),
        (bytes(5 * 2**20 + 1), "over 5 MB"),
        (cv2.imencode(".png", scene * 0)[1], "no detail"),
        (cv2.imencode(".png", scene[:1, :1])[1], "no detail"),
        (cv2.imencode(".png", cv2.resize(scene[:1, :1, 0], (8000, 7000)))[1], "50 megapixels"),
    ]:
        response = gateway.call("blur_detector", as_params(data))
        assert response.status_code == 422
        assert words in response.json()["error"]["data"]["user_message"]
    assert gateway.capability("blur")["status"] == "READY"


def test_it_cannot_be_called_round_the_gateway(gateway):
    url = f"http://{gateway.capability('blur')['replicas'][0]['address']}/execute"
    for query in ({}, {"context_token": "a.b.c"}):
        assert (
            httpx.post(url, params=query, json=as_params(b""), trust_env=False).status_code == 401
        )
