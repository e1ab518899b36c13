"""The page's addresses. They serve only the page, and are no interface for other programs."""

import json
import secrets
from pathlib import Path
from typing import Any

from jinja2 import Template
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, Response
from starlette.routing import Route

from ferryman.core.errors import FerrymanError
from ferryman.data.decoding import UnreadableImageError
from ferryman.labelling.desk import Desk
from ferryman.labelling.guard import Guard
from ferryman.report.rendering import THEME

_PAGE = Path(__file__).with_name("page")
_FILES = {file.name: file for file in (THEME, *_PAGE.glob("*.css"), *_PAGE.glob("*.js"))}
_TYPES = {".css": "text/css", ".js": "text/javascript"}
_ACTIONS = ("label", "skip", "rename", "restore", "sheet", "save", "close")
_POLICY = (
    "default-src 'none'; script-src 'self' 'nonce-{}'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


def application(desk: Desk, token: str) -> Starlette:
    def page(request: Request) -> Response:
        nonce, template = secrets.token_urlsafe(), (_PAGE / "index.html").read_text("utf-8")
        # Imports between the scripts must carry the token too.
        imports = {f"/page/{name}": f"/page/{name}?token={token}" for name in _FILES}
        html = Template(template, autoescape=True).render(token=token, nonce=nonce, imports=imports)
        return HTMLResponse(html, headers={"Content-Security-Policy": _POLICY.format(nonce)})

    def file(request: Request) -> Response:
        if (found := _FILES.get(request.path_params["name"])) is None:
            raise HTTPException(404)
        return FileResponse(found, media_type=_TYPES[found.suffix])

    def image(request: Request) -> Response:
        row = request.path_params["row"]
        if not desk.ready or row >= len(desk.sitting.heap):
            raise HTTPException(404)
        try:
            content = desk.pictures.jpeg(row, "large" in request.query_params)
        except UnreadableImageError as error:
            raise HTTPException(404, f"The image cannot be read any more: {error}.") from error
        return Response(content, 200, {"Cache-Control": "private, max-age=3600"}, "image/jpeg")

    def state(request: Request) -> Response:
        return _json(desk.state("measuring" in request.query_params))

    async def act(request: Request) -> Response:
        if (action := request.path_params["action"]) not in _ACTIONS:
            raise HTTPException(404)
        return await run_in_threadpool(answer, action, await request.body(), request)

    def answer(action: str, body: bytes, request: Request) -> Response:
        if not desk.ready:
            return _json({"error": "The images are still being embedded."}, 409)
        try:
            found = getattr(desk, action)(**json.loads(body)) or {}
        except (FerrymanError, OSError) as error:
            return _json({"error": str(error)}, 409)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            return _json({"error": f"The request could not be carried out ({error!r})."}, 400)
        return _json(found | {"state": desk.state("measuring" in request.query_params)})

    routes = [
        Route("/", page),
        Route("/page/{name}", file),
        Route("/image/{row:int}", image),
        Route("/api/state", state),
        Route("/api/{action}", act, methods=["POST"]),
    ]
    return Starlette(routes=routes, middleware=[Middleware(Guard, token=token)])


def _json(document: Any, status: int = 200) -> Response:
    """In ASCII, since a file's name need not be valid Unicode."""
    return Response(json.dumps(document), status, media_type="application/json")
