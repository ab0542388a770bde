"""What runs on each machine: it turns tokens into blocks, in memory. It has no store and no packs."""

from byheart.app.roles import Choice, Roles
from byheart.engines import open_engine
from byheart.engines.base import PagedEngine, Step
from byheart.errors import ByheartError, ModelError
from byheart.jobs.cluster.messages import WorkerConfig, decode_tokens, encode_blocks, facts, require_same
from byheart.pages import Context, KVBlock
from byheart.settings import Role, load_settings


class Worker:
    """The Ray actor. Its methods return bytes, or a str that says what went wrong: Ray would pickle an exception."""

    _engine: PagedEngine

    def start(self, config: bytes, threads: int) -> bytes | str:
        try:
            self._start(WorkerConfig.decode(config), threads)
        except Exception as error:
            return _describe(error)
        return b""

    def read(self, passage: bytes) -> bytes | str:
        try:
            context, tokens = self._engine.new_context(self._pages), decode_tokens(passage)
            for start, block in zip(range(0, len(self._config.prefix), self._pages.size), self._prefix, strict=True):
                context.attach(block, min(self._pages.size, len(self._config.prefix) - start), 0)
            return encode_blocks(self._config, tokens, self._prefill(context, tokens))
        except Exception as error:
            return _describe(error)

    def _start(self, config: WorkerConfig, threads: int) -> None:
        settings = load_settings(threads=threads).model_copy(update=config.settings)
        role = Role(**config.role, model=settings.model or None) if config.role else None
        self._adapter = Roles(settings).adapter(Choice(role, None, ""), download=True)
        self._config, self._pages = config, config.pages
        engine = open_engine(settings)
        if not isinstance(engine, PagedEngine):
            raise ModelError(f"It runs the model on snapshots, since {engine.reason}. Run `byheart doctor` there.")
        require_same(facts(engine, self._pages, self._adapter, settings.home), config.facts)
        self._engine = engine
        self._prefix = self._prefill(engine.new_context(self._pages), config.prefix)

    def _prefill(self, context: Context, tokens: list[int]) -> list[KVBlock]:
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
