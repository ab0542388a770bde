"""Ollama's HTTP API: where the server is, and what its failures mean."""

import asyncio
import json
import os
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

import httpx2

from byheart.errors import BusyError, ByheartError, InputError, ModelError

Json = dict[str, Any]
DEFAULT_PORT = 11434
POLL_SECONDS = 0.05
_SHORT = httpx2.Timeout(30, connect=5)
_LONG = httpx2.Timeout(None, connect=5)  # nothing is sent while a model loads and reads, which may take many minutes
# Ollama has no code for a prompt that is too long, only its runners' words.
_TOO_LONG = ("exceeds the context length", "longer than the context length", "exceeds the available context")


class ContextTooSmallError(ByheartError):
    """Ollama found a prompt longer than the request's `num_ctx`."""


def find_address(setting: str | None) -> str:
    """The server's URL. As in Ollama's own clients, the scheme, the host and the port may each be left out."""
    given = (setting or os.environ.get("OLLAMA_HOST", "")).strip().strip("\"'").strip()
    scheme, has_scheme, rest = given.partition("://")
    scheme, rest = (scheme, rest) if has_scheme else ("http", given)
    place, slash, path = rest.partition("/")
    try:
        url = urlsplit(f"//[{place}]" if place.count(":") > 1 and not {"[", "@"} & set(place) else f"//{place}")
        usual = {"http": 80 if has_scheme else DEFAULT_PORT, "https": 443}[scheme]
        # An address that stands for every interface is one to listen on, and Windows cannot connect to it.
        host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(url.hostname or "", url.hostname)
        userinfo = url.netloc.rpartition("@")[0].encode()
        parts: Json = {"scheme": scheme, "userinfo": userinfo, "host": host, "port": url.port or usual}
        return str(httpx2.URL(**parts, path=(slash + path).rstrip("/")))
    except (ValueError, KeyError, httpx2.InvalidURL):
        source = "The setting ollama_host" if setting else "OLLAMA_HOST"
        raise InputError(f"{source} is not an address. Give HOST, HOST:PORT or an http(s) URL.") from None


class Client:
    """Calls Ollama, and turns its failures into byheart's errors. Safe to call from any thread."""

    def __init__(self, address: str, model: str) -> None:
        url = httpx2.URL(address)
        self._model, self.address = model, str(url.copy_with(userinfo=b""))  # as it is shown
        # A proxy from the environment must not be handed what is meant for this machine.
        self._options: dict[str, Any] = {"base_url": url, "trust_env": not _is_here(url.host)}
        self._options["verify"] = httpx2.create_ssl_context()  # made once, since it is slow

    def ask(self, path: str, body: Json | None = None) -> Json:
        with self._explaining(), httpx2.Client(**self._options, timeout=_SHORT) as http:
            response = http.post(path, json=body) if body else http.get(path)
            return self._parse(response.text, response.status_code)

    def stream(self, path: str, body: Json) -> Generator[Json | None, None, None]:
        """The reply's lines, and None while waiting. Closing it hangs up, which is what stops Ollama."""
        lines: asyncio.Queue[Json | Exception] = asyncio.Queue()

        async def receive() -> None:
            try:
                with self._explaining():
                    await self._receive(path, body, lines)
            except Exception as error:
                lines.put_nowait(error)

        async def take() -> Json | Exception | None:
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    return await lines.get()
            return None

        # A blocking read could not be interrupted while Ollama is silent.
        with asyncio.Runner() as runner:
            receiving = runner.get_loop().create_task(receive())
            try:
                while not isinstance(line := runner.run(take()), Exception):
                    yield line
                    if line and line.get("done"):
                        return
                raise line
            finally:
                receiving.cancel()

    async def _receive(self, path: str, body: Json, lines: "asyncio.Queue[Json | Exception]") -> None:
        content = json.dumps(body)  # in ASCII, so that half a surrogate pair cannot stop it
        async with (
            httpx2.AsyncClient(**self._options, timeout=_LONG) as http,
            http.stream("POST", path, content=content, headers={"content-type": "application/json"}) as response,
        ):
            if not response.is_success:
                self._parse((await response.aread()).decode(errors="replace"), response.status_code)
            held = b""
            async for data in response.aiter_bytes():  # aiter_lines would also split at U+0085 within a string
                *whole, held = (held + data).split(b"\n")
                for line in filter(None, whole):
                    lines.put_nowait(self._parse(line.decode(errors="replace"), response.status_code))
        raise ModelError("Ollama ended its answer early. See its log, and ask again.")

    def _parse(self, text: str, status: int) -> Json:
        try:
            found = json.loads(text)
        except (ValueError, RecursionError):
            found = None
        if not isinstance(found, dict) or (status != 200 and "error" not in found):
            raise ModelError(f"What answers at {self.address} is not Ollama (status {status}). Correct OLLAMA_HOST.")
        if "error" not in found:
            return found
        cause = " ".join(str(found["error"]).split()).rstrip(".")[:300]
        if status != 200 and any(words in cause for words in _TOO_LONG):
            raise ContextTooSmallError(cause)
        if status == 404:
            raise ModelError(f"Ollama has no model {self._model!r}. Run `ollama pull {self._model}`, or `ollama list`.")
        if status == 400 or "schema" in cause:
            raise InputError(f"Ollama refused the request for {self._model!r}: {cause}. Correct that, and ask again.")
        if status in (429, 503):
            raise BusyError(f"Ollama is busy: {cause}. Try again shortly.")
        raise ModelError(f"Ollama failed on {self._model!r}: {cause}. See its log.")

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            raise ModelError(
                f"Cannot reach Ollama at {self.address}: {str(error) or 'no answer'}. "
                "Start it with `ollama serve`, or set OLLAMA_HOST."
            ) from None
        except httpx2.HTTPError as error:
            cause = str(error).rstrip(".") or type(error).__name__
            raise ModelError(f"The connection to Ollama at {self.address} failed: {cause}. See its log.") from None


def _is_here(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
