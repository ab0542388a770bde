"""What runs on each machine: it turns tokens into blocks, in memory. It has no store and no packs."""

from byheart.app.resolver import Resolver
from byheart.app.roles import Choice
from byheart.engines.base import PagedEngine, Step
from byheart.engines.registry import open_engine
from byheart.errors import ByheartError, ModelError
from byheart.jobs.cluster.messages import WorkerConfig, decode_tokens, encode_blocks, facts, require_same
from byheart.pages import Context, KVBlock
from byheart.settings import Role, load_settings


class Worker:
    """The Ray actor. Its methods return bytes, or a str that says what went wrong: Ray would pickle an exception."""

    _prefiller: "Prefiller"

    def start(self, config: bytes, threads: int) -> bytes | str:
        try:
            self._prefiller = Prefiller(WorkerConfig.decode(config), threads)
        except Exception as error:
            return _describe(error)
        return b""

    def read(self, passage: bytes) -> bytes | str:
        try:
            return self._prefiller.prefill(decode_tokens(passage))
        except Exception as error:
            return _describe(error)


class Prefiller:
    """Loads the driver's model and adapter, and computes the KV blocks of passages behind the driver's prefix."""

    def __init__(self, config: WorkerConfig, threads: int) -> None:
        settings = load_settings(threads=threads).model_copy(update=config.settings)
        role = Role(**config.role, model=settings.model or None) if config.role else None
        resolver = Resolver(settings)
        self._adapter = resolver.adapter(resolver.resolve(Choice(role, None, "")), download=True)
        self._config, self._pages = config, config.pages
        engine = open_engine(settings)
        if not isinstance(engine, PagedEngine):
            raise ModelError(f"It runs the model on snapshots, since {engine.reason}. Run `byheart doctor` there.")
        require_same(facts(engine, self._pages, self._adapter, settings.home), config.facts)
        self._engine = engine
        self._prefix = self._extend(engine.new_context(self._pages), config.prefix)

    def prefill(self, tokens: list[int]) -> bytes:
        context, length, size = self._engine.new_context(self._pages), len(self._config.prefix), self._pages.size
        for start, block in zip(range(0, length, size), self._prefix, strict=True):
            context.attach(block, min(size, length - start), 0)
        return encode_blocks(self._config, tokens, self._extend(context, tokens))

    def _extend(self, context: Context, tokens: list[int]) -> list[KVBlock]:
        """Prefill tokens in the slices that the driver would have used, since other batches round differently."""
        first, budget = context.slots, max(1, self._engine.batch // self._pages.size) * self._pages.size
        for start in range(0, len(tokens), budget):
            self._engine.run([Step(context, tokens[start : start + budget], False, self._adapter)])
            if not context.finite:
                raise ModelError("The model's keys or values overflow float16. Use other weights or no adapter.")
            context.close()
        return [context.sealed(slot) for slot in range(first, context.slots)]


def _describe(error: Exception) -> str:
    return str(error) if isinstance(error, ByheartError) else f"{error!r}. Run `byheart doctor` there."
