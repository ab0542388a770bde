"""The model in PyTorch. Only its upper layers learn, so the lower ones run once for each example."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from byheart.jobs.learning.data.examples import Example
from byheart.jobs.learning.lora import Lora

TRAINED_SHARE = 3 / 8  # the share of the layers that learn
ROW_TOKENS = 512
SAMPLE_TOKENS = 4096  # of each adapted matrix's inputs
TOP_K = 48  # how many tokens of the base model's prediction are kept. The rest count as one.
PAD_MULTIPLE = 32  # rows are padded to a multiple, since the CPU back end compiles a kernel for every shape
MODULES = ("mlp.down_proj", "shared_mlp.output_linear")  # the matrix that learns, as families name it

Matrices = dict[int, tuple[Tensor, Tensor]]  # by layer


class LoraModel:
    def __init__(self, model: Any, layers: Sequence[int] = ()) -> None:
        self._model, self._layers = model, model.model.layers
        if model.device.type == "cpu" and model.dtype == torch.bfloat16:
            model.set_attn_implementation("eager")  # the fused kernel multiplies in float32 there
        self.module = next(name for name in MODULES if name in dict(self._layers[0].named_modules()))
        self._logit_divisor = getattr(model.config, "logits_scaling", 1)  # Granite's, which lm_head does not apply
        count = len(self._layers)
        self.adapted = sorted(layers) or list(range(count - max(1, round(count * TRAINED_SHARE)), count))
        self.loras: dict[int, Lora] = {}
        # What the lower layers make of each opening and example, as [token][width].
        self._lower: dict[tuple[int, ...] | Example, Tensor] = {}
        # What each scored token should predict: tokens and their probabilities, both as [token][choice].
        self._targets: dict[Example, tuple[Tensor, Tensor]] = {}
        self._cached_input: Tensor | None = None

    @torch.no_grad()
    def prepare(self, examples: Sequence[Example], start: Matrices, should_continue: Callable[[int], bool]) -> None:
        """Cache the base model's outputs while `should_continue(examples done)`. Then add the adapter, from `start`."""
        samples: dict[int, list[Tensor]] = {layer: [] for layer in self.adapted}
        entered: list[Tensor] = []
        hooks = [self._layers[self.adapted[0]].register_forward_pre_hook(lambda _, args: entered.append(args[0][0]))]
        for layer, sample in samples.items():
            hooks.append(self._linear(layer).register_forward_pre_hook(functools.partial(_sample, sample)))
        for row in pack_rows(examples):
            states = self._run(row)
            lower = _split(entered.pop().cpu(), [len(_tokens(part)) for part in _parts(row)])
            self._lower |= zip(_parts(row), lower, strict=True)
            self._set_targets(row, states)
            if not should_continue(len(self._targets)):
                break
        for hook in hooks:
            hook.remove()
        for layer in self.adapted:
            linear = self._linear(layer)
            lora = self.loras[layer] = Lora(linear, torch.cat(samples.pop(layer)), start.get(layer))
            linear.register_forward_hook(lambda _, args, output, lora=lora: output + lora(args[0]))
        for lower_layer in self._layers[: self.adapted[0]]:
            lower_layer.forward = functools.partial(self._skip_if_cached, lower_layer.forward)

    def is_prepared(self, example: Example) -> bool:
        return example in self._targets

    def backward(self, row: Sequence[Example]) -> list[float]:
        """Accumulate the gradient of the examples' loss against their targets. Returns each one's loss."""
        lower = torch.cat([self._lower[part] for part in _parts(row)])
        self._cached_input = torch.nn.functional.pad(lower, (0, 0, 0, -len(lower) % PAD_MULTIPLE))[None].to(
            self._model.device
        )
        states = self._run(row)
        self._cached_input = None
        head, sizes = self._model.lm_head, [example.scored for example in row]
        with torch.no_grad():
            logits = head(states)
            logits[sum(sizes) :] = 0
            losses = []
            for example, own in zip(row, _split(logits, sizes), strict=True):
                losses.append(_to_gradient(own, *self._targets[example]))
                own.mul_(example.weight)
        torch.autograd.backward(states, logits @ head.weight)
        return losses

    @torch.no_grad()
    def mean_loss(self, texts: Sequence[Example]) -> float:
        """Measure the mean loss on some prose, with the adapter once that has been added."""
        logits = torch.cat([self._model.lm_head(self._run([text]))[: text.scored - 1] for text in texts])
        following = torch.tensor([token for text in texts for token in text.tokens[1:]], device=logits.device)
        return float(torch.nn.functional.cross_entropy(logits.float(), following))

    def _skip_if_cached(self, forward: Callable[..., Any], *args: Any, **options: Any) -> Any:
        return forward(*args, **options) if self._cached_input is None else self._cached_input

    def _run(self, row: Sequence[Example]) -> Tensor:
        """Compute lm_head's inputs at the scored tokens, padded. Each example sees only itself and its opening."""
        parts = _parts(row)
        tokens: list[int] = []
        places: list[tuple[int, int, int]] = []  # of each token: its position, its part, and its opening's part
        scored: list[int] = []
        for number, part in enumerate(parts):
            tokens += _tokens(part)
            start, opening = 0, number
            if isinstance(part, Example):
                start, opening = len(part.opening), parts.index(part.opening)
                scored += range(len(tokens) - part.scored, len(tokens))
            places += [(start + at, number, opening) for at in range(len(_tokens(part)))]
        padding = -len(tokens) % PAD_MULTIPLE
        tokens, places = tokens + tokens[-1:] * padding, places + [(0, -1, -1)] * padding
        scored += scored[-1:] * (-len(scored) % PAD_MULTIPLE)
        device, dtype = self._model.device, self._model.dtype
        positions, own, openings = torch.tensor(places, device=device).T
        seen = ((own[:, None] == own) | (openings[:, None] == own)).tril()
        mask = torch.where(seen, 0, torch.finfo(dtype).min).to(dtype)[None, None]
        ids = torch.tensor([tokens], device=device)
        output = self._model.model(ids, attention_mask=mask, position_ids=positions[None], use_cache=False)
        states: Tensor = output.last_hidden_state[0, scored] / self._logit_divisor
        return states

    def _set_targets(self, row: Sequence[Example], states: Tensor) -> None:
        sizes = [example.scored for example in row]
        for example, logits in zip(row, _split(self._model.lm_head(states), sizes), strict=True):
            if example.targets:
                self._targets[example] = torch.tensor(example.targets)[:, None], torch.ones(example.scored, 1)
            else:
                wanted, tokens = logits.softmax(1, dtype=torch.float32).topk(TOP_K)
                self._targets[example] = tokens.cpu(), wanted.cpu()

    def _linear(self, layer: int) -> Any:
        return self._layers[layer].get_submodule(self.module)


def pack_rows(examples: Sequence[Example]) -> Iterator[list[Example]]:
    row: list[Example] = []
    for example in examples:
        if row and sum(len(each.tokens) for each in (*row, example)) > ROW_TOKENS:
            yield row
            row = []
        row.append(example)
    if row:
        yield row


def _parts(row: Sequence[Example]) -> list[tuple[int, ...] | Example]:
    return [*dict.fromkeys(example.opening for example in row), *row]


def _tokens(part: tuple[int, ...] | Example) -> tuple[int, ...]:
    return part.tokens if isinstance(part, Example) else part


def _to_gradient(logits: Tensor, tokens: Tensor, wanted: Tensor) -> float:
    """Overwrite logits with the gradient of their loss, which is returned.

    Autograd would make several arrays as large as a whole row's logits, and spend longer on those than on the head.
    """
    tokens, wanted = tokens.to(logits.device), wanted.to(logits.device)
    predicted = logits.softmax(1, dtype=torch.float32)
    listed = predicted.gather(1, tokens)
    rest = predicted.scatter_(1, tokens, 0).sum(1, keepdim=True).clamp(min=1e-20)
    wanted_rest = (1 - wanted.sum(1, keepdim=True)).clamp(min=0)
    logits.copy_(predicted.mul_(1 - wanted_rest / rest).scatter_(1, tokens, listed - wanted))
    return -float(wanted.xlogy(listed + 1e-30).sum() + wanted_rest.xlogy(rest).sum())


def _split(padded: Tensor, sizes: list[int]) -> Sequence[Tensor]:
    return padded[: sum(sizes)].split_with_sizes(sizes)


def _sample(sample: list[Tensor], _: object, args: tuple[Tensor]) -> None:
    if sum(map(len, sample)) < SAMPLE_TOKENS:
        sample.append(args[0][0])
