"""Access control: requests need the token, a loopback Host header and the page's own origin."""

import re
import secrets
from collections.abc import Awaitable, Callable

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse

# Any port matches: through an SSH tunnel, the browser's port differs from the server's.
_LOOPBACK_HOST_PATTERN = re.compile(r"(?:localhost|127\.0\.0\.1|\[::1\])(?::(?P<port>[0-9]{1,5}))?")
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data: blob:; object-src 'none'; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

type RequestHandler = Callable[[Request], Awaitable[Response]]
type Middleware = Callable[[Request, RequestHandler], Awaitable[Response]]


def create_access_middleware(token: str) -> Middleware:
    """Return middleware that sends 403 for a foreign host or origin, or a missing ``token``.

    The token is accepted in the query string, a cookie or the ``x-token`` header.
    """

    def matches_token(candidate: str | None) -> bool:
        return secrets.compare_digest((candidate or "").encode(), token.encode())

    async def check_access(request: Request, call_next: RequestHandler) -> Response:
        host = request.headers.get("host", "")
        host_match = _LOOPBACK_HOST_PATTERN.fullmatch(host)
        if not host_match or _is_cross_origin(request, host):
            return PlainTextResponse(
                "The explorer accepts only same-origin requests to localhost.", 403
            )
        # Browsers share cookies between ports, so each explorer needs its own cookie name.
        cookie_name = f"shapespace-{host_match['port'] or 80}"
        has_query_token = matches_token(request.query_params.get("token"))
        header_tokens = request.cookies.get(cookie_name), request.headers.get("x-token")
        if not has_query_token and not any(map(matches_token, header_tokens)):
            return PlainTextResponse(
                "Open the full URL that shapespace explore printed, including its token.", 403
            )
        response = await call_next(request)
        response.headers.update(_SECURITY_HEADERS)
        response.headers.setdefault("Cache-Control", "no-cache")
        if has_query_token:
            response.set_cookie(cookie_name, token, httponly=True, samesite="strict")
        return response

    return check_access


def _is_cross_origin(request: Request, host: str) -> bool:
    if request.headers.get("origin", f"http://{host}") != f"http://{host}":
        return True
    # Image loads and navigations send no Origin header. Other sites may link to "/" only.
    is_other_site = request.headers.get("sec-fetch-site") in ("same-site", "cross-site")
    return is_other_site and request.url.path != "/"
