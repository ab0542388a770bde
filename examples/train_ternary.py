"""Trains a tiny ternary model on a text file, and saves it as a folder that byheart loads.

    python examples/train_ternary.py book.txt tiny-ttt
    byheart ask "The first" -m tiny-ttt --max-tokens 40

It needs PyTorch: pip install ".[transformers]".
"""

import argparse
import json
import math
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file
from tokenizers import ByteLevelBPETokenizer
from torch import nn
from torch.nn import functional as F

HEAD_SIZE = 32
SEQUENCES, LENGTH = 8, 128  # of a batch


class Ternary(nn.Linear):
    def __init__(self, columns, rows):
        super().__init__(columns, rows, bias=False)

    def forward(self, x):
        scale = self.weight.abs().mean()
        rounded = scale * (self.weight / scale).round().clamp(-1, 1)
        return F.linear(x, self.weight + (rounded - self.weight).detach())  # gradients pass straight through


class Ttt(nn.Module):
    def __init__(self, hidden, rate):
        super().__init__()
        self.down, self.up, self.rate = Ternary(hidden, hidden // 4), Ternary(hidden // 4, hidden), rate
        self.state = torch.zeros(hidden // 4, hidden // 4)

    def forward(self, x):
        """The state goes on from the last batch, so that the model gets to know one that has read much."""
        f = self.down(x)
        f = f / (f.norm(dim=-1, keepdim=True) + 1e-6)
        # A token's error e = y - f is W f - f, less rate (f' . f) e' for each earlier one: a triangular system.
        errors = torch.linalg.solve_triangular(
            self.rate * f @ f.mT, f @ self.state.mT - f, upper=False, unitriangular=True
        )
        kept = torch.rand(len(x), 1, 1) > 0.2  # the other sequences start again from zero
        self.state = (self.state - self.rate * errors.mT @ f).detach() * kept
        return self.up(errors + f)


class Attention(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.q_proj, self.k_proj, self.v_proj, self.o_proj = (Ternary(hidden, hidden) for _ in range(4))

    def forward(self, x):
        q, k, v = (p(x).unflatten(-1, (-1, HEAD_SIZE)).transpose(1, 2) for p in (self.q_proj, self.k_proj, self.v_proj))
        angles = torch.outer(torch.arange(x.shape[1]), 10000 ** (-torch.arange(0, HEAD_SIZE, 2) / HEAD_SIZE))
        cos, sin = angles.cos(), angles.sin()
        q, k = (torch.cat([a * cos - b * sin, b * cos + a * sin], -1) for a, b in (q.chunk(2, -1), k.chunk(2, -1)))
        return self.o_proj(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, config):
        super().__init__()
        hidden, wide, is_ttt = config["hidden_dim"], config["intermediate_dim"], config["arch"] == "ttt"
        self.norm1, self.norm2 = nn.RMSNorm(hidden, 1e-5), nn.RMSNorm(hidden, 1e-5)
        self.ttt = Ttt(hidden, config["inner_lr"]) if is_ttt else None
        self.self_attn = None if is_ttt else Attention(hidden)
        self.mlp = nn.ModuleDict({"gate_proj": Ternary(hidden, wide), "up_proj": Ternary(hidden, wide)})
        self.mlp["down_proj"] = Ternary(wide, hidden)

    def forward(self, x):
        x = x + (self.ttt or self.self_attn)(self.norm1(x))
        h = self.norm2(x)
        return x + self.mlp.down_proj(F.silu(self.mlp.gate_proj(h)) * self.mlp.up_proj(h))


class Model(nn.Module):
    def __init__(self, config):
        super().__init__()
        hidden, vocabulary = config["hidden_dim"], config["vocab_size"]
        self.embed, self.lm_head = nn.Embedding(vocabulary, hidden), nn.Linear(hidden, vocabulary, bias=False)
        nn.init.normal_(self.embed.weight, std=0.1)
        self.layers = nn.Sequential(*(Block(config) for _ in range(config["num_layers"])))
        self.norm_f = nn.RMSNorm(hidden, 1e-5)

    def forward(self, tokens):
        return self.lm_head(self.norm_f(self.layers(self.embed(tokens))))


def train(model, tokens, steps):
    optimizer = torch.optim.AdamW(model.parameters(), 6e-3, (0.9, 0.98), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 30, 1 - step / steps))
    # Each sequence reads on through the text from a place of its own.
    places = torch.arange(SEQUENCES)[:, None] * (len(tokens) // SEQUENCES) + torch.arange(LENGTH + 1)
    for step in range(steps):
        batch = tokens[(places + step * LENGTH) % len(tokens)]
        loss = F.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        if (step + 1) % math.ceil(steps / 10) == 0:
            print(f"step {step + 1} of {steps}: loss {loss.item():.2f}", file=sys.stderr)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", type=Path)
    parser.add_argument("folder", type=Path, help="a new folder for the model")
    parser.add_argument("--arch", choices=["ttt", "llama"], default="ttt")
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--inner-lr", type=float, default=0.1)
    options = parser.parse_args(arguments)
    try:
        text = options.text.read_text("utf-8-sig")
        if not text.strip():
            raise ValueError(f"{options.text} is empty")
        options.folder.mkdir(parents=True)
    except (OSError, ValueError) as error:
        sys.exit(f"{error}. Give a UTF-8 text, and a folder that does not exist yet.")

    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([text], vocab_size=1024, show_progress=False)
    config = {"arch": options.arch, "vocab_size": tokenizer.get_vocab_size(), "hidden_dim": 128, "num_layers": 2}
    config |= {"intermediate_dim": 256, "n_heads": 128 // HEAD_SIZE, "inner_lr": options.inner_lr}
    torch.manual_seed(0)
    model = Model(config)
    train(model, torch.tensor(tokenizer.encode(text).ids), max(options.steps, 1))
    (options.folder / "config.json").write_text(json.dumps(config, indent=2))
    tokenizer.save(str(options.folder / "tokenizer.json"))
    save_file(model.state_dict(), options.folder / "model.safetensors")
    return model


if __name__ == "__main__":
    main()
