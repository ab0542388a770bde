"""The formulas of Bit-TTT's models, in plain float64."""

import numpy as np


def unpack(packed, scales):
    codes = packed.astype(np.uint8)[:, :, None, :] >> np.array([0, 2, 4, 6])[:, None] & 3  # [row][byte][4][base]
    return (np.array([0.0, 1, -1, 0])[codes] @ scales.astype(float)).reshape(len(packed), -1)


def matrix(tensors, stem):
    if f"{stem}.weight" not in tensors:
        return unpack(tensors[f"{stem}.weight_packed"], tensors[f"{stem}.scales"])
    weights = tensors[f"{stem}.weight"].astype(float)
    scale = abs(weights).mean()
    return scale * np.clip(np.round(weights / scale), -1, 1)


def rms_norm(x, weights):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * weights


def swiglu(gate, up):
    return gate * (1 + np.tanh(gate / 2)) / 2 * up


def update(state, features, rate):
    """Changes `state`."""
    outputs = []
    for f in features / (np.linalg.norm(features, axis=1, keepdims=True) + 1e-6):
        outputs.append(state @ f)
        state -= rate * np.outer(outputs[-1] - f, f)
    return np.array(outputs)


def attention(q, k, v, config):
    size = config["hidden_dim"] // config["n_heads"]
    q, k, v = (x.reshape(len(x), -1, size).swapaxes(0, 1) for x in (q, k, v))  # [head][token][channel]
    angles = np.outer(np.arange(q.shape[1]), config.get("rope_theta", 10000) ** (-np.arange(0, size, 2) / size))

    def turn(x):
        a, b = np.split(x, 2, -1)
        return np.concatenate([a * np.cos(angles) - b * np.sin(angles), b * np.cos(angles) + a * np.sin(angles)], -1)

    k, v = (x.repeat(len(q) // len(x), 0) for x in (k, v))
    weights = np.tril(np.exp(turn(q) @ turn(k).swapaxes(1, 2) / size**0.5))
    return (weights / weights.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(q.shape[1], -1)


def forward(config, tensors, tokens, start=None):
    """Every token's logits, and the states after the last."""
    size = config["hidden_dim"] // 4
    states = np.zeros((config["num_layers"], size, size)) if start is None else start.astype(float)
    x = tensors["embed.weight"][tokens].astype(float)
    for layer, state in enumerate(states):

        def apply(name, inputs, layer=layer):
            return inputs @ matrix(tensors, f"layers.{layer}.{name}").T

        h = rms_norm(x, tensors[f"layers.{layer}.norm1.weight"])
        if config.get("arch", "ttt") == "ttt":
            x = x + apply("ttt.up", update(state, apply("ttt.down", h), config.get("inner_lr", 0)))
        else:
            x = x + apply("self_attn.o_proj", attention(*(apply(f"self_attn.{n}_proj", h) for n in "qkv"), config))
        h = rms_norm(x, tensors[f"layers.{layer}.norm2.weight"])
        x = x + apply("mlp.down_proj", swiglu(apply("mlp.gate_proj", h), apply("mlp.up_proj", h)))
    return rms_norm(x, tensors["norm_f.weight"]) @ tensors["lm_head.weight"].astype(float).T, states
