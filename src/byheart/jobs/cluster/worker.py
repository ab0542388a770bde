"""What runs on each machine: it turns tokens into blocks, in memory. It has no store and no packs."""

from byheart.app.resolver import Resolver
from byheart.app.roles import Choice
from byheart.engines.base import PagedEngine, Step
from byheart.engines.registry import open_engine
from byheart.errors import ByheartError, ModelError
from byheart.jobs.cluster.messages import Terms, decode_tokens, encode_blocks, facts, require_same
from byheart.pages import Context, KVBlock
from byheart.settings import Role, load_settings


class Worker:
    """Each method answers with bytes, or with a str that says what went wrong: Ray would pickle an exception."""

    _engine: PagedEngine

    def start(self, terms: bytes, threads: int) -> bytes | str:
        try:
            self._start(Terms.decode(terms), threads)
        except Exception as error:
            return _fault(error)
        return b""

    def read(self, passage: bytes) -> bytes | str:
        try:
            context, tokens = self._engine.new_context(self._pages), decode_tokens(passage)
            for start, block in zip(range(0, len(self._terms.prefix), self._pages.size), self._prefix, strict=True):
                context.attach(block, min(self._pages.size, len(self._terms.prefix) - start), 0)
            return encode_blocks(self._terms, tokens, self._continue(context, tokens))
        except Exception as error:
            return _fault(error)

    def _start(self, terms: Terms, threads: int) -> None:
        settings = load_settings(threads=threads).model_copy(update=terms.settings)
        role = Role(**terms.role, model=settings.model or None) if terms.role else None
        resolver = Resolver(settings)
        self._adapter = resolver.adapter(resolver.resolve(Choice(role, None, "")), download=True)
        self._terms, self._pages = terms, terms.pages
        engine = open_engine(settings)
        if not isinstance(engine, PagedEngine):
            raise ModelError(f"It runs the model on snapshots, since {engine.reason}. Run `byheart doctor` there.")
        require_same(facts(engine, self._pages, self._adapter, settings.home), terms.facts)
        self._engine = engine
        self._prefix = self._continue(engine.new_context(self._pages), terms.prefix)

    def _continue(self, context: Context, tokens: list[int]) -> list[KVBlock]:
        """In the slices that the driver would have read, since other batches round differently."""
        first, budget = context.slots, max(1, self._engine.batch // self._pages.size) * self._pages.size
        for start in range(0, len(tokens), budget):
            self._engine.run([Step(context, tokens[start : start + budget], False, self._adapter)])
            if not context.finite:
                raise ModelError("The model's keys or values overflow float16. Use other weights or no adapter.")
            context.close()
        return [context.sealed(slot) for slot in range(first, context.slots)]


def _fault(error: Exception) -> str:
    return str(error) if isinstance(error, ByheartError) else f"{error!r}. Run `byheart doctor` there."
