"""What went wrong with a request, in the shape and words of the API that was called."""

import logging
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.responses import JSONResponse, Response

from byheart.errors import BusyError, ByheartError, InputError, NotFoundError, WindowError

OVERFLOW = "context_length_exceeded"
_RETRY_SECONDS = "2"
_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


class APIError(ByheartError):
    """An error with its HTTP status, which can be written in the shape of each API."""

    def __init__(
        self,
        status: int,
        message: str,
        *,
        code: str | None = None,
        field: str | None = None,
        overflow: WindowError | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.field, self.overflow = status, code, field, overflow

    @classmethod
    def of(cls, error: Exception, namespace: str = "") -> "APIError":
        """Give any error its status. A key, which has a `namespace`, is not told where the operator's files are."""
        match error:
            case APIError():
                return error
            case WindowError():
                return overflow(error, "messages")
            case InputError():
                return cls(400, str(error))
            case NotFoundError():
                return cls(404, str(error), code="not_found")
            case BusyError():
                return cls(429, str(error), code="rate_limit_exceeded")
            case ByheartError() if namespace and any(slash in str(error) for slash in "/\\"):
                logging.getLogger("byheart").error("%s", error)
                return cls(503, "The server cannot use one of its files. Tell its operator, whose log has the cause.")
            case ByheartError():
                return cls(503, str(error))
            case HTTPException():
                return cls(error.status_code, f"{error.detail.rstrip('.')}. See docs/reference/server.md for routes.")
            case RecursionError():
                return cls(400, "The body is nested too deeply. Flatten it.")
            case ClientDisconnect():
                return cls(400, "The body ended early. Send it again.")
        logging.getLogger("byheart").error("A request failed.", exc_info=error)
        return cls(500, "The server failed on this request. Its log has the cause.")

    # Agents compact their history only when an overflow is worded as their own API words it.

    def openai(self) -> dict[str, Any]:
        message = str(self)
        if over := self.overflow:
            message = (
                f"This model's maximum context length is {over.window} tokens. However, your messages resulted in "
                f"{over.tokens} tokens. Your input exceeds the context window of this model, so shorten it."
            )
        kind = "server_error" if self.status >= 500 else _TYPES[429] if self.status == 429 else "invalid_request_error"
        return {"error": {"message": message, "type": kind, "param": self.field, "code": self.code}}

    def anthropic(self) -> dict[str, Any]:
        over = self.overflow
        message = f"prompt is too long: {over.tokens} tokens > {over.window} maximum" if over else str(self)
        kind = "api_error" if self.status >= 500 else _TYPES.get(self.status, "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    def ollama(self) -> dict[str, Any]:
        if over := self.overflow:
            return {"error": f"the input length exceeds the context length: {over.tokens} tokens, of {over.window}"}
        return {"error": str(self)}


class Gone(APIError):
    """The client has disconnected, so only a trace has this."""

    def __init__(self) -> None:
        super().__init__(400, "The client disconnected before its prompt was built.")


def wrong(field: str, message: str) -> APIError:
    return APIError(400, f"{field}: {message}", field=field)


def overflow(error: WindowError, field: str) -> APIError:
    return APIError(400, str(error), code=OVERFLOW, field=field, overflow=error)


def stopping() -> APIError:
    return APIError(503, "The server is stopping, and has kept what it read. Try again once it is back.")


def error_response(http: HTTPConnection, error: Exception) -> Response:
    api_error, path = APIError.of(error, getattr(http.state, "namespace", "")), http.scope["path"]
    if path.startswith("/api/"):
        body = api_error.ollama()
    elif path.startswith("/v1/messages") or "anthropic-version" in http.headers:
        body = api_error.anthropic()
    else:
        body = api_error.openai()
    headers = dict(error.headers or {}) if isinstance(error, HTTPException) else {}
    if api_error.status in (429, 503):
        headers["Retry-After"] = _RETRY_SECONDS
    if api_error.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    return JSONResponse(body, api_error.status, headers)
