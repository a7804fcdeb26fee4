"""A plain FastAPI service that knows nothing of the gateway."""

from typing import Annotated, Any

from fastapi import Body, Cookie, FastAPI, Form, Header, HTTPException, Query, Request, UploadFile
from fastapi.responses import PlainTextResponse, RedirectResponse, Response
from pydantic import BaseModel

app = FastAPI(title="Shop", version="2.0", generate_unique_id_function=lambda route: route.name)
hits = []


class Item(BaseModel):
    name: str
    price: float
    tags: list[str] = []


class Comment(BaseModel):
    text: str
    replies: list["Comment"] = []


@app.get("/items/export", tags=["admin"])
def export_items():
    hits.append("export")


@app.get("/items/{item_id}")
def get_item(
    item_id: str,
    request: Request,
    q: str | None = None,
    sizes: Annotated[list[int] | None, Query()] = None,
    fresh: bool = False,
    x_tenant: Annotated[str | None, Header()] = None,
    x_api_key: Annotated[str | None, Header()] = None,
    theme: Annotated[str | None, Cookie()] = None,
):
    given = {"q": q, "sizes": sizes, "fresh": fresh, "tenant": x_tenant, "theme": theme}
    return {"id": item_id, "key": x_api_key, "headers": sorted(request.headers), **given}


@app.get("/items/{item_id}/secret", include_in_schema=False)
def secret(item_id: str):
    hits.append("secret")


@app.put("/items/{item_id}")
def put_item(item_id: int, item: Item, notify: bool = False):
    return {"id": item_id, "notify": notify, "item": item}


@app.delete("/items/{item_id}", status_code=204)
def delete_item(item_id: int):
    if item_id != 1:
        raise HTTPException(404, "no such item")


@app.post("/comments")
def post_comment(comment: Comment) -> Comment:
    return comment


@app.post("/echo")
def echo(value: Annotated[list[Any], Body()]):
    return value


@app.post("/login")
def login(user: Annotated[str, Form()], scopes: Annotated[list[str], Form()]):
    return {"user": user, "scopes": scopes}


@app.post("/upload")
async def upload(file: UploadFile, note: Annotated[str, Form()] = ""):
    data = (await file.read()).hex()
    return {"name": file.filename, "type": file.content_type, "hex": data, "note": note}


@app.get("/motd", response_class=PlainTextResponse)
def motd():
    return "杭州 🌧"


@app.get("/logo")
def logo():
    return Response(b"\x89PNG", media_type="image/png")


@app.get("/wrong", responses={200: {"model": Item}})
def wrong():
    return {"name": "no price"}


@app.get("/moved")
def moved():
    return RedirectResponse("/items/export")


@app.get("/hits")
def get_hits():
    return hits
