"""Answers from replicas on a Ray cluster, with each pack's questions sent to a replica that has served it.

    pip install ".[ray]" "ray[serve]"
    python examples/ray_serve.py HOST:PORT --replicas 2 --threads 4
    curl 127.0.0.1:8000/handbook --json '{"question": "How do I reset it?"}'

Each replica uses the byheart home of its own machine, which must have the packs. There are no API keys here.
"""

import argparse
import asyncio
import os

import ray
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse

import byheart

PACKS_A_REPLICA = 8


@serve.deployment
class Replica:
    def __init__(self, model: str, threads: int) -> None:
        self.model = byheart.load(model, threads=threads)
        self.model.ask("Hello", max_tokens=1, store=False)  # so that it is loaded before Serve sends it anything

    @serve.multiplexed(max_num_models_per_replica=PACKS_A_REPLICA)
    async def claim(self, pack: str) -> str:
        """Serve remembers which replicas ran this for a pack, and prefers them. There is nothing to load."""
        return pack

    async def ask(self, question: str) -> tuple[dict, int]:
        pack = serve.get_multiplexed_model_id()
        try:
            answer = await asyncio.to_thread(self.model.ask, question, packs=pack, max_tokens=200)
        except byheart.ByheartError as error:
            status = 404 if isinstance(error, LookupError) else 400 if isinstance(error, ValueError) else 500
            return {"error": str(error)}, status
        await self.claim(pack)
        sources = [f"{source.file}:{source.first_line}" for source in answer.sources]
        replica = serve.get_replica_context().replica_id.unique_id
        return {"text": answer.text, "sources": sources, "usage": vars(answer.usage), "replica": replica}, 200


@serve.deployment(ray_actor_options={"num_cpus": 0}, max_ongoing_requests=1000)
class Router:
    def __init__(self, replicas) -> None:
        self.replicas = replicas

    async def __call__(self, request: Request) -> JSONResponse:
        pack = request.url.path.strip("/")
        try:
            question = (await request.json())["question"]
        except (ValueError, LookupError, TypeError):
            question = None
        if not (pack and isinstance(question, str)):
            return JSONResponse({"error": 'POST {"question": "..."} to /PACK.'}, 400)
        return JSONResponse(*await self.replicas.options(multiplexed_model_id=pack).ask.remote(question))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("address", metavar="HOST:PORT", help="of a running cluster's head")
    parser.add_argument("--model", default="granite-350m")
    parser.add_argument("--replicas", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1, help="of each replica")
    parser.add_argument("--port", type=int, default=8000)
    options = parser.parse_args()
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray.init(options.address, include_dashboard=False)
    serve.start(http_options={"host": "127.0.0.1", "port": options.port})
    replicas = Replica.options(num_replicas=options.replicas, ray_actor_options={"num_cpus": options.threads})
    serve.run(Router.bind(replicas.bind(options.model, options.threads)), name="byheart", blocking=True)


if __name__ == "__main__":
    main()
