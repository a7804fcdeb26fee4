"""A plain FastAPI service that knows nothing of the gateway."""

from datetime import datetime
from typing import Annotated, Any

from fastapi import Body, Cookie, FastAPI, Form, Header, HTTPException, Query, Request, UploadFile
from fastapi.responses import (
    JSONResponse,
    PlainTextResponse,
    RedirectResponse,
    Response,
    StreamingResponse,
)
from pydantic import BaseModel

app = FastAPI(title="Shop", version="2.0", generate_unique_id_function=lambda route: route.name)
hits = []
orders = []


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


@app.get("/files/{path:path}")
def read_file(path: str):
    return StreamingResponse(iter([f"This is {path}"]))  # which has no Content-Type


@app.get("/logo")
def logo():
    return Response(b"\x89PNG", media_type="image/png")


@app.get("/wrong", responses={200: {"model": Item}})
def wrong():
    return {"name": "no price"}


@app.get("/moved")
def moved():
    return RedirectResponse("/items/export")


class Order(BaseModel):
    id: int
    placed_at: datetime
    note: str


@app.post("/orders", status_code=201)
def place_order(response: Response) -> Order:
    orders.append(Order(id=len(orders) + 1, placed_at=datetime.now(), note=""))
    response.headers["location"] = f"/orders/{len(orders)}"
    response.set_cookie("session", "the gateway's own")
    return orders[-1]


@app.get("/orders/{number}", response_model=Order)
def get_order(number: int):
    return JSONResponse({"id": number, "placed_at": "2024-05-06T07:08:09", "note": None})


@app.post("/checkout")
def checkout():
    return RedirectResponse("/orders/1", 303)


@app.get("/hits")
def get_hits():
    return hits
