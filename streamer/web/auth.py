"""Access control: the bearer tokens and their roles, the rejection of cross-site requests, and the security headers.

Without a token the server is reachable only on loopback. Pages of other sites never have access.
"""

import hmac
import ipaddress
import re
from enum import IntEnum

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from streamer.errors import UsageError
from streamer.settings import Settings
from streamer.web.errors import HttpError

MIN_TOKEN_LENGTH = 16
ROLE_HEADER = "Streamer-Role"
_PUBLIC_PATHS = ("/", "/healthz", "/readyz")
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    # A response about an account must not outlive its erasure in a cache.
    "Cache-Control": "no-store",
}


class Role(IntEnum):
    """What a token allows. Each role includes those before it."""

    READ = 1
    REVIEW = 2
    ADMIN = 3


type Tokens = dict[Role, str]

_TOKEN_SETTINGS = {Role.READ: "http_read_token", Role.REVIEW: "http_review_token", Role.ADMIN: "http_token"}
_ROLE_KEY = web.RequestKey("role", Role)


def load_tokens(settings: Settings) -> Tokens:
    """Return the tokens that are set. Raises UsageError if one is invalid, or if there is none beyond loopback."""
    tokens = {role: getattr(settings, name) for role, name in _TOKEN_SETTINGS.items() if getattr(settings, name)}

    def suggest_fix(role: Role) -> str:
        return f"set STREAMER_{_TOKEN_SETTINGS[role].upper()}, for example to what `openssl rand -hex 24` prints"

    if not tokens and not _is_loopback(settings.http_host):
        raise UsageError(
            f"listening on {settings.http_host!r} opens the API to other machines, so {suggest_fix(Role.ADMIN)}"
        )
    for role, token in tokens.items():
        if not re.fullmatch(rf"[!-~]{{{MIN_TOKEN_LENGTH},}}", token):
            raise UsageError(
                f"a token is at least {MIN_TOKEN_LENGTH} ASCII characters with no spaces: {suggest_fix(role)}"
            )
        if list(tokens.values()).count(token) > 1:
            raise UsageError(f"each role needs a different token: {suggest_fix(role)}")
    return tokens


def find_role(request: web.Request, tokens: Tokens) -> Role | None:
    """Return the role of the bearer token of `request`, or None. Without `tokens`, every request has every role."""
    if not tokens:
        return Role.ADMIN
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not credentials.isascii():
        return None
    return next((role for role, token in tokens.items() if hmac.compare_digest(credentials, token)), None)


def check_role(request: web.Request, required_role: Role) -> None:
    """Raise a 403 error if the authorised `request` has a lower role than `required_role`."""
    if request[_ROLE_KEY] < required_role:
        names = " or ".join(f"`{name}`" for role, name in _TOKEN_SETTINGS.items() if role >= required_role)
        raise HttpError(403, f"this request needs the server's {names}")


def create_auth_middleware(tokens: Tokens) -> Middleware:
    """Return a middleware that rejects cross-site and unauthorised requests, and records the role of the others.

    The dashboard's files and the probes contain no data, so they need no token and other sites may link to them.
    """

    @web.middleware
    async def check_access(request: web.Request, handler: Handler) -> web.StreamResponse:
        # DNS rebinding: a page whose host name resolves to loopback is same-origin, but does not have the token.
        if not tokens and not _is_loopback(_get_host_name(request)):
            raise HttpError(403, "with no token set, the Host header must be localhost or a loopback address")
        is_public = request.path in _PUBLIC_PATHS or request.path.startswith("/dashboard/")
        if not is_public:
            if _is_cross_site(request):
                raise HttpError(403, "another site's page may not use this API")
            role = find_role(request, tokens)
            if role is None:
                raise HttpError(401, "send the server's token as `Authorization: Bearer TOKEN`")
            request[_ROLE_KEY] = role
        return await handler(request)

    return check_access


async def add_security_headers(request: web.Request, response: web.StreamResponse) -> None:
    """Add the security headers and the request's role to `response`, as an `on_response_prepare` handler."""
    response.headers.update(_SECURITY_HEADERS)
    if _ROLE_KEY in request:
        response.headers[ROLE_HEADER] = request[_ROLE_KEY].name.lower()


def _is_cross_site(request: web.Request) -> bool:
    """Whether a browser sent `request` for a page of another origin.

    Browsers send Sec-Fetch-Site only to HTTPS and loopback. It takes precedence, as a proxy may rewrite Host.
    """
    if fetch_site := request.headers.get("Sec-Fetch-Site"):
        return fetch_site not in ("same-origin", "none")
    origin = request.headers.get("Origin")
    return origin is not None and origin.partition("://")[2] != request.host


def _get_host_name(request: web.Request) -> str:
    """Return the Host header without its port, and without the brackets of an IPv6 address."""
    return re.sub(r":\d+$", "", request.host).strip("[]")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
