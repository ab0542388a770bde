"""/v1/embeddings and /api/embed. There is one embedding model, whatever name a request gives."""

import base64
import time
from typing import Annotated, ClassVar, Literal

from fastapi import APIRouter
from pydantic import Field
from starlette.requests import Request as Http
from starlette.responses import Response

from byheart.packs import EMBEDDING_MODEL, count_tokens, embed, embedding_ready
from byheart.packs.search.embedding import DIMENSIONS, MAX_TOKENS, Vectors
from byheart.server.bodies import Json, JsonObject, OneOrMore
from byheart.server.errors import OVERFLOW, APIError
from byheart.server.service import Caller
from byheart.server.streaming import json_response

MOST_TEXTS = 2048
router = APIRouter()


class EmbeddingRequest(JsonObject):
    refused: ClassVar = {"dimensions": (DIMENSIONS,)}

    input: OneOrMore[Annotated[str, Field(min_length=1)]] = Field(min_length=1, max_length=MOST_TEXTS)
    encoding_format: Literal["float", "base64"] = "float"
    truncate: bool = False

    def vectors(self) -> tuple[Vectors, int, Json]:
        """Embed the texts. Also returns the count of their tokens, and the field that says which were cut."""
        if not embedding_ready():
            raise APIError(503, f"{EMBEDDING_MODEL} is not downloaded. Start the server once with a network.")
        counts = [count_tokens([text]) for text in self.input]
        # A text is read to its end if one more word would be read too.
        cut = [number for number, text in enumerate(self.input) if count_tokens([f"{text} a"]) <= counts[number]]
        if cut and not self.truncate:
            message = (
                f"input[{cut[0]}]: the input length exceeds the context length of {MAX_TOKENS - 1} tokens. "
                'Split it, or send "truncate": true to embed only its start.'
            )
            raise APIError(400, message, code=OVERFLOW, field="input")
        return embed(self.input, download=False), sum(counts), {"byheart": {"truncated": cut}}


class OllamaEmbedRequest(EmbeddingRequest):
    truncate: bool = True  # as Ollama's API specifies


@router.post("/v1/embeddings")
async def openai_embeddings(http: Http) -> Response:
    data = await http.body()

    def work() -> Response:
        body = EmbeddingRequest.parse(data)
        vectors, tokens, own = body.vectors()
        packed = body.encoding_format == "base64"
        encoded = [
            base64.b64encode(row.astype("<f4").tobytes()).decode() if packed else row.tolist() for row in vectors
        ]
        items = [{"object": "embedding", "index": index, "embedding": row} for index, row in enumerate(encoded)]
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return json_response({"object": "list", "model": EMBEDDING_MODEL, "data": items, "usage": usage} | own)

    return await Caller.of(http).indexers.run(work)


@router.post("/api/embed")
async def ollama_embed(http: Http) -> Response:
    data, started = await http.body(), time.perf_counter_ns()

    def work() -> Response:
        vectors, tokens, own = OllamaEmbedRequest.parse(data).vectors()
        counts = {"prompt_eval_count": tokens, "total_duration": time.perf_counter_ns() - started}
        return json_response({"model": EMBEDDING_MODEL, "embeddings": vectors.tolist(), **counts, **own})

    return await Caller.of(http).indexers.run(work)
