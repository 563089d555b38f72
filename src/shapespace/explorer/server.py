"""The explorer's web server: application setup, error responses and start-up."""

import mimetypes
import secrets
import socket
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from shapespace.core.errors import USER_ERRORS, InputError, StudyError, format_error_message
from shapespace.core.progress import on_progress
from shapespace.distance.alignment import mean_nodes
from shapespace.explorer.graphics import create_icons
from shapespace.explorer.routes import router
from shapespace.explorer.security import create_access_middleware
from shapespace.explorer.session import UNEXPECTED_ERROR_MESSAGE, Session
from shapespace.study.study import Study

_LOOPBACK_ADDRESS = "127.0.0.1"


def serve_explorer(
    study_directory: Path | None, *, port: int | None = None, open_browser: bool = True
) -> None:
    """Print the explorer's URL, and serve it until KeyboardInterrupt.

    Parameters
    ----------
    study_directory
        The study to open. If it is None or holds no study, the page opens on the Start view.
    port
        The TCP port on the loopback interface; None selects a free one.
    open_browser
        Whether to open the URL in the default browser.

    Raises
    ------
    InputError
        If ``port`` cannot be bound.
    """
    session = Session(Path.cwd(), study_directory)
    with run_server(session, port) as url, suppress(KeyboardInterrupt):
        print(url, flush=True)
        if open_browser:
            # webbrowser.open blocks if the default browser runs in the terminal.
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
        if session.is_open:
            _preload_lasso_kernels(session.study)
        # Windows delivers Ctrl+C only between waits, so the wait needs a timeout.
        while not threading.Event().wait(0.5):
            pass


def _preload_lasso_kernels(study: Study) -> None:
    """Compute one mean shape while the browser starts, so that the first lasso is fast."""
    nodes = study.outlines.nodes[:8]
    create_icons(mean_nodes(nodes, [0] * len(nodes), reflection=study.settings.reflection))


@contextmanager
def run_server(session: Session, port: int | None = None) -> Iterator[str]:
    """Serve ``session`` in a background thread, and yield the URL with its access token."""
    try:
        listener = socket.create_server((_LOOPBACK_ADDRESS, port or 0))
    except OSError, OverflowError:
        raise InputError(
            f"Port {port} is in use or not allowed. Choose another port, or omit --port."
        ) from None
    # Accepted sockets inherit TCP_NODELAY. Without it, small responses wait 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    token = secrets.token_urlsafe(24)
    config = uvicorn.Config(
        create_app(session, token),
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        timeout_graceful_shutdown=5,
    )
    server = uvicorn.Server(config)
    # Requests and jobs inherit the caller's worker count, but not its progress listener.
    with on_progress(None):
        context = copy_context()
    thread = threading.Thread(target=context.run, args=(server.run, [listener]), daemon=True)
    with listener:
        url = f"http://{_LOOPBACK_ADDRESS}:{listener.getsockname()[1]}/?token={token}"
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()
            session.close()


def create_app(session: Session, token: str) -> FastAPI:
    """Return the application that serves ``session`` to clients that present ``token``."""
    # The Windows registry may map .js to text/plain, which browsers do not run as a module.
    mimetypes.add_type("text/javascript", ".js")
    app = FastAPI(openapi_url=None)
    app.state.session = session
    app.middleware("http")(create_access_middleware(token))
    for error_type in USER_ERRORS:
        app.exception_handler(error_type)(_handle_user_error)
    app.exception_handler(RequestValidationError)(_handle_validation_error)
    app.exception_handler(Exception)(_handle_unexpected_error)
    app.include_router(router)
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app


def _handle_user_error(_: Request, error: Exception) -> JSONResponse:
    status_code = 409 if isinstance(error, StudyError) else 400
    return JSONResponse({"message": format_error_message(error)}, status_code)


def _handle_validation_error(_: Request, error: RequestValidationError) -> JSONResponse:
    messages = (f"{detail['loc'][-1]}: {detail['msg']}." for detail in error.errors())
    return JSONResponse({"message": " ".join(messages)}, 400)


def _handle_unexpected_error(_: Request, __: Exception) -> JSONResponse:
    return JSONResponse({"message": UNEXPECTED_ERROR_MESSAGE}, 500)
