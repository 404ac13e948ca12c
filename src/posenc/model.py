"""The reference transformer. Order reaches it through its encoding alone."""

import torch
from torch import Tensor, nn

from posenc.attend import attention
from posenc.encodings.base import Encoding
from posenc.kernels.norms import RMSNorm


class Transformer(nn.Module):
    """Maps tokens to one output each: embed, encode, then blocks of attention and an MLP.

    Tokens are values `(B, T, inputs)`, or ids `(B, T)` when `vocabulary` is given. There is no
    flatten head, convolution or last-token read-out, so with `Encoding()` and no causal mask,
    permuting the tokens only permutes the outputs.

    `read_last=n` returns the outputs of the last `n` tokens only, and skips the work on the rest.
    """

    def __init__(
        self,
        encoding: Encoding,
        *,
        inputs: int = 1,
        outputs: int = 1,
        vocabulary: int | None = None,
        dim: int = 32,
        heads: int = 4,
        layers: int = 2,
        causal: bool = False,
        read_last: int | None = None,
    ) -> None:
        super().__init__()
        if min(dim, heads, layers) < 1 or dim % heads:
            raise ValueError(
                "dim, heads and layers must be at least 1 and dim a multiple of heads, "
                f"got dim={dim}, heads={heads}, layers={layers}."
            )
        self.read_last = read_last
        self.encoding = encoding
        self.embedding: nn.Linear | nn.Embedding
        if vocabulary is None:
            self.embedding = nn.Linear(inputs, dim)
            # Unit size, like the table's rows, so that a code is added as its formula gives it.
            nn.init.normal_(self.embedding.weight, std=inputs**-0.5)
        else:
            self.embedding = nn.Embedding(vocabulary, dim)
        self.blocks = nn.ModuleList(Block(dim, heads, causal) for _ in range(layers))
        # RMSNorm throughout: LayerNorm subtracts the mean, which is all that Integer adds.
        self.norm = RMSNorm(dim)
        self.head = nn.Linear(dim, outputs)

    def forward(
        self,
        tokens: Tensor,
        positions: Tensor | None = None,
        *,
        mask: Tensor | None = None,
        times: Tensor | None = None,
    ) -> Tensor:
        """`(B, T, outputs)`. `mask` is `(B, T)` and true for the tokens that may be attended to."""
        length = tokens.shape[1]
        if positions is None:
            positions = torch.arange(length, device=tokens.device)
        x = self.encoding.embed(self.embedding(tokens), positions, times=times)
        for depth, block in enumerate(self.blocks, start=1):
            skipped = length - self.read_last if self.read_last and depth == len(self.blocks) else 0
            x = block(x, self.encoding, positions, mask, skipped)
        outputs: Tensor = self.head(self.norm(x))
        return outputs


class Block(nn.Module):
    def __init__(self, dim: int, heads: int, causal: bool) -> None:
        super().__init__()
        self.heads = heads
        self.causal = causal
        self.attention_norm = RMSNorm(dim)
        self.query = nn.Linear(dim, dim, bias=False)
        self.key = nn.Linear(dim, dim, bias=False)
        self.value = nn.Linear(dim, dim, bias=False)
        self.mix = nn.Linear(dim, dim, bias=False)
        self.mlp = nn.Sequential(
            RMSNorm(dim), nn.Linear(dim, 2 * dim), nn.ReLU(), nn.Linear(2 * dim, dim)
        )

    def forward(
        self, x: Tensor, encoding: Encoding, positions: Tensor, mask: Tensor | None, skipped: int
    ) -> Tensor:
        """Every token is a key; all but the first `skipped` are queries and get an output."""
        q, k, v = self.project(x, skipped)
        of_queries = positions[skipped:] if positions.ndim == 1 else positions[:, skipped:]
        z = attention(
            q, k, v, encoding, of_queries, key_positions=positions, causal=self.causal, mask=mask
        )
        x = x[:, skipped:] + self.mix(z.transpose(1, 2).flatten(2))
        out: Tensor = x + self.mlp(x)
        return out

    def project(self, x: Tensor, skipped: int = 0) -> tuple[Tensor, Tensor, Tensor]:
        """Queries, keys and values, `(B, H, T, d)`."""
        normed = self.attention_norm(x)
        q = self._by_head(self.query(normed[:, skipped:]))
        return q, self._by_head(self.key(normed)), self._by_head(self.value(normed))

    def _by_head(self, x: Tensor) -> Tensor:
        return torch.unflatten(x, -1, (self.heads, x.shape[-1] // self.heads)).transpose(1, 2)
