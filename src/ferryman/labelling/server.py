"""Serve the page on the loopback interface. Its addresses are no interface for other programs."""

import json
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import uvicorn
from jinja2 import Template
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, Response
from starlette.routing import Route

from ferryman.core.errors import FerrymanError
from ferryman.data.rasters.raster import UnreadableImageError
from ferryman.labelling.access import AccessCheck
from ferryman.labelling.base_api import BaseApi
from ferryman.report.rendering import THEME

_PAGE = Path(__file__).with_name("page")
_FILES = {file.name: file for file in (THEME, *_PAGE.rglob("*.css"), *_PAGE.rglob("*.js"))}
_TYPES = {".css": "text/css", ".js": "text/javascript"}
_POLICY = (
    "default-src 'none'; script-src 'self' 'nonce-{}'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HOST = "127.0.0.1"


def application(api: BaseApi, token: str) -> Starlette:
    def page(request: Request) -> Response:
        nonce, template = secrets.token_urlsafe(), (_PAGE / "index.html").read_text("utf-8")
        # Imports between the scripts must carry the token too.
        imports = {f"/page/{name}": f"/page/{name}?token={token}" for name in _FILES}
        values = {"token": token, "nonce": nonce, "imports": imports, "task": api.task}
        html = Template(template, autoescape=True).render(values)
        return HTMLResponse(html, headers={"Content-Security-Policy": _POLICY.format(nonce)})

    def file(request: Request) -> Response:
        if (found := _FILES.get(request.path_params["name"])) is None:
            raise HTTPException(404)
        return FileResponse(found, media_type=_TYPES[found.suffix])

    def image(request: Request) -> Response:
        if not api.ready:
            raise HTTPException(404)
        try:
            content, kind = api.picture(request.path_params["row"], **request.query_params)
        except (LookupError, ValueError) as error:
            raise HTTPException(404) from error
        except FerrymanError as error:
            raise HTTPException(404, str(error)) from error
        except UnreadableImageError as error:
            raise HTTPException(404, f"The image cannot be read any more: {error}.") from error
        return Response(content, 200, {"Cache-Control": "private, max-age=3600"}, kind)

    def state(request: Request) -> Response:
        return _json(api.state("measuring" in request.query_params))

    async def act(request: Request) -> Response:
        if (action := request.path_params["action"]) not in api.requests:
            raise HTTPException(404)
        return await run_in_threadpool(answer, action, await request.body(), request)

    def answer(action: str, body: bytes, request: Request) -> Response:
        if not api.ready:
            return _json({"error": "The images are still being embedded."}, 409)
        try:
            found = getattr(api, action)(**json.loads(body)) or {}
        except (FerrymanError, OSError) as error:
            return _json({"error": str(error)}, 409)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            return _json({"error": f"The request could not be carried out ({error!r})."}, 400)
        return _json(found | {"state": api.state("measuring" in request.query_params)})

    routes = [
        Route("/", page),
        Route("/page/{name}", file),
        Route("/image/{row:int}", image),
        Route("/api/state", state),
        Route("/api/{action}", act, methods=["POST"]),
    ]
    return Starlette(routes=routes, middleware=[Middleware(AccessCheck, token=token)])


def _json(document: Any, status: int = 200) -> Response:
    """In ASCII, since a file's name need not be valid Unicode."""
    return Response(json.dumps(document), status, media_type="application/json")


@contextmanager
def serving(api: BaseApi, port: int) -> Iterator[str]:
    """Yield the page's address. Port 0 stands for any free one."""
    try:
        listener = socket.create_server((_HOST, port))
    except OSError as error:
        raise FerrymanError(
            f"--port {port} cannot be used: {error.strerror}. Choose another, or leave it out."
        ) from error
    # Else a reply's second packet waits 40 ms for the first one's acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    token = secrets.token_urlsafe(24)
    config = uvicorn.Config(
        application(api, token),
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        timeout_graceful_shutdown=5,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    with listener:
        thread.start()
        try:
            yield f"http://{_HOST}:{listener.getsockname()[1]}/?token={token}"
        finally:
            server.should_exit = True
            thread.join()
