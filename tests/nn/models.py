"""Models as users write them, and each one's twin with the encoding written in by hand."""

import math

import torch
import transformers
from torch import nn
from torch.nn import functional

import posenc

DIM, HEADS, LENGTH = 16, 2, 7


class Sinusoid(nn.Module):
    """As in PyTorch's tutorial."""

    def __init__(self):
        super().__init__()
        self.register_buffer("pe", sinusoid(50)[None])

    def forward(self, x):
        return x + self.pe[:, : x.shape[1]]


class TorchLayers(nn.Module):
    def __init__(self, batch_first=True, **options):
        super().__init__()
        self.embed, self.pos, self.batch_first = nn.Linear(3, DIM), Sinusoid(), batch_first
        layer = nn.TransformerEncoderLayer(DIM, HEADS, 24, 0.0, batch_first=batch_first, **options)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=batch_first)
        for weight in self.encoder.parameters():
            nn.init.normal_(weight, std=0.3)

    def forward(self, x, **masks):
        x = self.pos(self.embed(x))
        if self.batch_first:
            return self.encoder(x, **masks)
        return self.encoder(x.transpose(0, 1), **masks).transpose(0, 1)


class DotProduct(nn.Module):
    def __init__(self, causal=False):
        super().__init__()
        self.qkv, self.out = nn.Linear(DIM, 3 * DIM), nn.Linear(DIM, DIM)
        self.heads, self.causal = HEADS, causal

    def forward(self, x, context=None, cache=None):
        q = by_head(self.qkv(x).chunk(3, dim=-1)[0])
        k, v = map(by_head, self.qkv(x if context is None else context).chunk(3, dim=-1)[1:])
        if cache is not None:
            cache.append((k, v))
            k, v = (torch.cat(steps, dim=2) for steps in zip(*cache, strict=True))
        causal = self.causal and q.shape[2] == k.shape[2]
        return self.out(self.mix(q, k, v, causal).transpose(1, 2).flatten(2))

    def mix(self, q, k, v, causal):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=causal)


class Softmax(nn.Module):
    def __init__(self, causal=False):
        super().__init__()
        self.qkv, self.out = nn.Linear(DIM, 3 * DIM), nn.Linear(DIM, DIM)

    def forward(self, x, cache=None):
        q, k, v = map(by_head, self.qkv(x).chunk(3, dim=-1))
        return self.out(((q @ k.mT).softmax(dim=-1) @ v).transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, attn):
        super().__init__()
        self.norm, self.attn, self.mlp = nn.LayerNorm(DIM), attn, nn.Linear(DIM, DIM)

    def forward(self, x, cache=None):
        x = x + self.attn(self.norm(x), cache=cache)
        return x + self.mlp(x).tanh()


class OwnBlocks(nn.Module):
    def __init__(self, kinds=(DotProduct, DotProduct), causal=False):
        super().__init__()
        self.embed = nn.Linear(3, DIM)
        self.pos_embed = nn.Parameter(torch.randn(1, 20, DIM))
        self.blocks = nn.ModuleList(Block(kind(causal)) for kind in kinds)

    def forward(self, x, caches=(None, None)):
        x = self.embed(x) + self.pos_embed[:, : x.shape[1]]
        for block, cache in zip(self.blocks, caches, strict=True):
            x = block(x, cache)
        return x


def family(name, attention="sdpa", **options):
    sizes = {
        "hidden_size": DIM, "num_attention_heads": HEADS, "num_hidden_layers": 2,
        "intermediate_size": 24, "initializer_range": 0.3,
    }  # fmt: skip
    text = {
        "vocab_size": 30,
        "max_position_embeddings": 20,
        "bos_token_id": 1,
        "eos_token_id": None,
    }
    own = {
        "gpt2": text,
        "bert": text,
        "llama": text | {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 6},
        "vit": {"image_size": (4, 6), "patch_size": 2, "num_channels": 1},
        "patchtst": {
            "context_length": 28, "patch_length": 4, "patch_stride": 4, "num_input_channels": 3,
            "ffn_dim": 24, "init_std": 0.3,
        },
    }[name]  # fmt: skip
    config = transformers.AutoConfig.for_model(name, **sizes | own | options)
    auto = (
        transformers.AutoModelForCausalLM if name in ("gpt2", "llama") else transformers.AutoModel
    )
    return auto.from_config(config, attn_implementation=attention).eval()


def by_head(x):
    return x.unflatten(-1, (HEADS, -1)).transpose(1, 2)


def sinusoid(length):
    angles = torch.arange(length)[:, None] * 10000 ** -(torch.arange(0, DIM, 2) / DIM)
    return torch.stack((angles.sin(), angles.cos()), dim=-1).flatten(1)


def written_out(name, encoding, q, k, v, causal=False):
    """Attention from the papers' formulas. Only T5's bias is taken from its `encoding`."""
    heads, length, width = q.shape[1:]
    k, v = (x.repeat_interleave(heads // k.shape[1], dim=1) for x in (k, v))
    steps = torch.arange(length)
    if name == "rotary":
        angles = steps[:, None] * 10000 ** -(torch.arange(0, width, 2) / width)
        turn = torch.polar(torch.ones_like(angles), angles)
        pairs = (torch.view_as_complex(x.unflatten(-1, (-1, 2)).contiguous()) for x in (q, k))
        q, k = (torch.view_as_real(x * turn).flatten(-2) for x in pairs)
    scores = q @ k.mT / math.sqrt(width)
    if name == "alibi":
        slopes = 2 ** (-8 * torch.arange(1, heads + 1) / heads)
        scores = scores - slopes[:, None, None] * (steps[:, None] - steps).abs()
    if name == "t5":
        assert isinstance(encoding, posenc.T5Bias)
        scores = scores + encoding.attention_bias(steps)
    if causal:
        scores = scores.masked_fill(steps[:, None] < steps, -torch.inf)
    return scores.softmax(dim=-1) @ v
