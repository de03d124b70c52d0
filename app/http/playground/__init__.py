"""The playground: one page, at `/`, that calls the server's own routes."""

from pathlib import Path

from litestar import MediaType, get

_PAGE = Path(__file__).with_name("index.html").read_text(encoding="utf-8")


@get("/", media_type=MediaType.HTML, include_in_schema=False, opt={"public": True})
async def playground() -> str:
    return _PAGE
