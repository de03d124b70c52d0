"""The playground at `/` and the API reference at `/docs`: pages that call the server's routes."""

from importlib.util import find_spec
from pathlib import Path

from litestar import MediaType, Router, get
from litestar.static_files import create_static_files_router

_FOLDER = Path(__file__).parent
_PLAYGROUND = (_FOLDER / "index.html").read_text(encoding="utf-8")
_REFERENCE = (_FOLDER / "reference.html").read_text(encoding="utf-8")


@get("/", media_type=MediaType.HTML)
async def playground() -> str:
    return _PLAYGROUND


@get("/docs", media_type=MediaType.HTML)
async def reference() -> str:
    return _REFERENCE


def router() -> Router:
    """Swagger UI's files come with a package, so the reference needs no network."""
    package = find_spec("swagger_ui")
    folders = [_FOLDER, *map(Path, (package and package.submodule_search_locations) or [])]
    files = create_static_files_router("/static", [folder / "static" for folder in folders])
    return Router(
        "/",
        route_handlers=[playground, reference, files],
        include_in_schema=False,
        opt={"public": True},
    )
