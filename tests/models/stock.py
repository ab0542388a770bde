"""Stock llama.cpp, as the judge of the files that we write."""

import gguf
import llama_cpp
import numpy as np


def load(path, *, window=512, **options):
    return llama_cpp.Llama(
        str(path), n_ctx=window, n_threads=1, n_threads_batch=1, logits_all=True, verbose=False, **options
    )


def logits(path, tokens, *, adapter=None, window=512):
    model = load(path, window=window, lora_path=adapter and str(adapter))
    model.eval(tokens)
    result = np.array(model.scores[: len(tokens)])
    model.close()
    return result


def tensors(path):
    return {each.name: gguf.dequantize(each.data, each.tensor_type) for each in gguf.GGUFReader(path).tensors}


def tokenize(path, texts):
    model = load(path, vocab_only=True)
    return [model.tokenize(text.encode(), add_bos=True, special=True) for text in texts]


def error(ours, theirs):
    """The root mean square difference, as a share of the logits' spread."""
    return float(np.sqrt(np.mean((ours - theirs) ** 2)) / theirs.std())
