"""Tiny models and tokenizers, saved by transformers itself."""

import json

import torch
import transformers
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from tests import tiny

TEXTS = [
    "The keeper's lamp was lit at 19:45, and it'll burn until 0600 on 2024-11-30.",
    "def read(pages):\n\n    return [page  for page in pages]\t# twice\r\n",
    "Größe, naïve café; 東京の灯台 🙂 I'M HERE!!!   ",
]
_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
_REST = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
GRANITE = {"attention_multiplier": 0.05, "embedding_multiplier": 3.0, "residual_multiplier": 0.6, "logits_scaling": 2.0}
GRANITE4 = GRANITE | {"layer_types": ["attention"] * 2, "position_embedding_type": "rope", "num_local_experts": 0}
GRANITE4 |= {"shared_intermediate_size": 160, "num_experts_per_tok": 0}
SMOLLM3 = {"num_hidden_layers": 4, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SPECIAL = ["<unk>", "<s>", "</s>"]


def byte_level(style):
    tokenizer = Tokenizer(models.BPE(ignore_merges=style == "llama3"))
    first = {
        "gpt2": [],
        "smollm": [pre_tokenizers.Digits(individual_digits=True)],
        "llama3": [pre_tokenizers.Split(Regex(_WORDS + r"\p{N}{1,3}" + _REST), "isolated")],
        "granite": [pre_tokenizers.Split(Regex(_WORDS + r"\p{N}{1,3}" + _REST), "removed", invert=True)],
        "qwen2": [pre_tokenizers.Split(Regex(_WORDS + r"\p{N}" + _REST), "isolated")],
        "punctuation": [pre_tokenizers.Punctuation()],
    }[style]
    last = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=style not in ("llama3", "granite", "qwen2"))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*first, last])
    _train(tokenizer, 340, SPECIAL, pre_tokenizers.ByteLevel.alphabet())
    return _with_bos(tokenizer) if style == "llama3" else tokenizer


def sentencepiece(style):
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = pre_tokenizers.Metaspace()
    _train(trained, 370, [*SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256))], [], TEXTS[:2])
    model = json.loads(trained.to_str())["model"]
    tokenizer = Tokenizer(models.BPE(model["vocab"], list(map(tuple, model["merges"])), byte_fallback=True))
    tokenizer.add_special_tokens(SPECIAL)
    if style == "gemma":
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
        tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    elif style == "metaspace":
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    else:
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    return _with_bos(tokenizer)


def save(folder, family="llama", *, tokenizer=None, dtype=torch.float32, shard="1GB", seed=0, **settings):
    """Save a random model, and return it as float32."""
    sizes = {"hidden_size": 128, "intermediate_size": 96, "num_hidden_layers": 2, "vocab_size": 384}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 512}
    config = transformers.AutoConfig.for_model(family, **sizes | settings)
    torch.manual_seed(seed)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for name, parameter in model.named_parameters():
        parameter.data = torch.normal(float("norm" in name), 0.12, parameter.shape).to(dtype)
    model.save_pretrained(folder, max_shard_size=shard)
    for parameter in model.parameters():
        parameter.data = parameter.data.float()
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer or byte_level("qwen2"),
        bos_token="<s>",
        eos_token="</s>",
        chat_template=tiny.CHATML,
    ).save_pretrained(folder)
    return model


def logits(model, tokens):
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].numpy()


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))


def _train(tokenizer, size, special, alphabet, texts=TEXTS):
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)


def _with_bos(tokenizer):
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer
