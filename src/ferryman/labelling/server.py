"""Serve the page on the loopback interface, from a thread of its own."""

import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from ferryman.core.errors import FerrymanError
from ferryman.labelling.desk import Desk
from ferryman.labelling.routes import application

_HOST = "127.0.0.1"


@contextmanager
def serving(desk: Desk, port: int) -> Iterator[str]:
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
        application(desk, token),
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
