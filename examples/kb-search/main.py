import asyncio
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path

from index import Index

from cordis_sdk import Context, CordisError, CordisPlugin, register_method

FOLDER = Path(os.environ.get("KB_FOLDER") or Path(__file__).parent / "documents").expanduser()
PAGE_CHARACTERS = 20_000
PAGE_DOCUMENTS = 500


@asynccontextmanager
async def lifespan(plugin: CordisPlugin) -> AsyncIterator[Index]:
    with closing(await asyncio.to_thread(Index, FOLDER)) as index:
        yield index


plugin = CordisPlugin(lifespan=lifespan)


@plugin.health_check
def has_its_folder() -> bool:
    return FOLDER.is_dir()


@register_method("kb.search")
def search(params: dict, ctx: Context) -> dict:
    hits = ctx.state.search(params["query"], int(params.get("limit", 5)))
    return {"hits": hits, "unreadable_documents": ctx.state.count_unreadable()}


@register_method("kb.read")
def read(params: dict, ctx: Context) -> dict:
    document = ctx.state.document(params["document_id"])
    if document is None:  # the caller's mistake: a refusal, which no breaker counts
        raise CordisError(404, "No such document; use a document_id from kb.search or kb.list")
    if document["problem"]:  # our fault: a failure, counted by this document's breaker alone
        raise CordisError(-32001, f"The document cannot be read: {document['problem']}")
    start = int(params.get("offset", 0))
    end, text = start + PAGE_CHARACTERS, document["text"]
    return {"text": text[start:end], "next_offset": end if end < len(text) else None}


@register_method("kb.list")
def list_documents(params: dict, ctx: Context) -> dict:
    found = ctx.state.documents(params.get("after", ""), PAGE_DOCUMENTS + 1)
    page = found[:PAGE_DOCUMENTS]
    return {"documents": page, "next_after": page[-1]["document_id"] if found != page else None}


if __name__ == "__main__":
    if not FOLDER.is_dir():
        sys.exit(f"KB_FOLDER must be a folder, and {FOLDER.absolute()} is not")
    plugin.run()
