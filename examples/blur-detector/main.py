"""A plugin with no SDK: a plain FastAPI app on the `capability` protocol."""

import base64
import os
import sys
from typing import Annotated

# Read by OpenCV as it loads. A small file can unpack to gigabytes.
os.environ["OPENCV_IO_MAX_IMAGE_PIXELS"] = "50000000"

import cv2
import jwt
import numpy as np
import uvicorn
from fastapi import Depends, FastAPI, HTTPException
from pydantic import BaseModel, ConfigDict, Field

NAME = "blur_detector"
SECRET = os.environ.get("CORDIS_JWT_SECRET")
MAX_IMAGE_BYTES = 5 * 1024 * 1024
WORKING_SIZE = 1024  # pixels on the longer side, so that a score does not depend on the camera
SMOOTHING = 9  # pixels
USER_MESSAGES = {
    "IMAGE_DECODE_ERROR": "That file could not be read. Send a JPEG or PNG of up to 50 megapixels.",
    "IMAGE_SIZE_EXCEEDED": "That picture is over 5 MB. Send a smaller copy.",
    "IMAGE_FEATURELESS": "That picture shows no detail to judge its sharpness by.",
}


class Picture(BaseModel):
    model_config = ConfigDict(extra="forbid")

    image_base64: str = Field(description="A JPEG or PNG file of up to 5 MB, in base64.")
    threshold: float = Field(0.5, ge=0.1, le=0.9, description="A higher score counts as blurry.")


class Verdict(BaseModel):
    is_blurry: bool
    blur_score: float = Field(ge=0, le=1, description="0 is sharp, 1 wholly blurred.")
    suggestion: str


def blur_score(gray: np.ndarray) -> float | None:
    """The share of its edges' steepness that survives smoothing; none if it has no edges.

    A blurred picture has little left to lose. The worse direction counts, which finds shake.
    """
    scale = min(1, WORKING_SIZE / max(gray.shape))
    size = [max(1, round(side * scale)) for side in reversed(gray.shape)]
    picture = cv2.resize(gray, size, interpolation=cv2.INTER_AREA).astype(np.float32)
    scores = []
    for axis, window in enumerate([(1, SMOOTHING), (SMOOTHING, 1)]):
        steps = np.diff(picture, axis=axis) ** 2
        smoothed = np.diff(cv2.blur(picture, window), axis=axis) ** 2
        if total := steps.sum():
            scores.append(float(np.minimum(steps, smoothed).sum() / total))
    return max(scores, default=None)


def refusal(status: int, error_code: str) -> HTTPException:
    return HTTPException(status, {"error_code": error_code, "message": USER_MESSAGES[error_code]})


def read_image(text: str) -> np.ndarray:
    try:
        data = base64.b64decode(text)
        if len(data) > MAX_IMAGE_BYTES:
            raise refusal(413, "IMAGE_SIZE_EXCEEDED")
        gray = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_GRAYSCALE)
    except (ValueError, cv2.error):
        gray = None
    if gray is None:
        raise refusal(422, "IMAGE_DECODE_ERROR")
    return gray


def verified_claims(context_token: str = "") -> dict:
    try:
        claims = jwt.decode(context_token, SECRET, ["HS256"], options={"require": ["exp"]})
    except jwt.InvalidTokenError:
        raise HTTPException(401, "The context token is not valid") from None
    if claims.get("capability") != NAME:
        raise HTTPException(401, "The context token is meant for another method")
    return claims


Claims = Annotated[dict, Depends(verified_claims)]
app = FastAPI(openapi_url=None)


@app.get("/health")
async def health() -> dict:
    return {"status": "UP", "metrics": {}}


@app.get("/describe")
async def describe() -> dict:
    squares = np.kron([[0, 255], [255, 0]], np.ones((8, 8))).astype(np.uint8)
    return {
        "name": NAME,
        "version": "1.0.0",
        "description": "Measures how blurred a picture is, from bad focus or from shake.",
        "idempotent": True,
        "input_schema": Picture.model_json_schema(),
        "output_schema": Verdict.model_json_schema(),
        "resource_requirements": {"cpu_cores": 0.8, "mem_mb": 256},
        "examples": [{"image_base64": base64.b64encode(cv2.imencode(".png", squares)[1]).decode()}],
    }


@app.post("/execute")
def execute(picture: Picture, claims: Claims) -> Verdict:
    score = blur_score(read_image(picture.image_base64))
    if score is None:
        raise refusal(422, "IMAGE_FEATURELESS")
    is_blurry = score > picture.threshold
    advice = "Hold the camera still, focus, and try again." if is_blurry else "It is sharp enough."
    return Verdict(is_blurry=is_blurry, blur_score=round(score, 3), suggestion=advice)


@app.post("/handle_error")
async def handle_error(error_code: str, claims: Claims) -> dict:
    return {"user_message": USER_MESSAGES.get(error_code, "The picture could not be checked.")}


if __name__ == "__main__":
    if not SECRET:
        sys.exit("Set CORDIS_JWT_SECRET to the output of `cordis secret NAME`")
    uvicorn.run(
        app,
        host=os.environ.get("CORDIS_HOST", "127.0.0.1"),
        port=int(os.environ.get("CORDIS_PORT", 8000)),
        access_log=False,  # its lines would hold the token
    )
