"""Adding a code to the tokens, where they enter the first block."""

import inspect
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from posenc.core.errors import InputError
from posenc.encodings.base import Encoding, parts_of, uses
from posenc.nn.installing.calls import Function
from posenc.nn.installing.installed import Installed
from posenc.nn.installing.layers import Layer, names_in
from posenc.nn.installing.names import described, lineage, parent_of
from posenc.nn.installing.tracing import Trace

_TORCH_LAYERS = nn.TransformerEncoderLayer | nn.TransformerDecoderLayer
_TORCH_STACKS = nn.TransformerEncoder | nn.TransformerDecoder
_LISTS = nn.ModuleList | nn.ModuleDict
_TRANSPOSES = frozenset({"transpose", "permute", "swapaxes", "movedim", "rearrange"})


def first_layers(model: nn.Module, layers: list[Layer]) -> list[Layer]:
    """The first of each stack: of an encoder and of its decoder, or of each tower."""
    firsts: dict[tuple[bool, type], Layer] = {}
    for layer in layers:
        parent = model.get_submodule(parent_of(layer.path))
        decodes = "decoder" in layer.path.lower() or isinstance(parent, nn.TransformerDecoderLayer)
        firsts.setdefault((decodes, type(getattr(layer.module, "config", None))), layer)
    return list(firsts.values())


def block_of(model: nn.Module, layer: Layer) -> str:
    """The path of the module that holds the attention and the residual around it."""
    # One that is handed its queries and keys has no weights, and its owner is the attention.
    paths = [path for path in lineage(layer.path) if [*model.get_submodule(path).parameters()]]
    paths = paths or [layer.path]
    attention = model.get_submodule(paths[0])
    inside, around = set(attention.parameters()), []
    for path in paths:
        module, parent = model.get_submodule(path), model.get_submodule(parent_of(path))
        if isinstance(module, _LISTS):
            continue
        matrices = [weight for weight in module.parameters() if weight.ndim > 1]
        holds_more = not inside.issuperset(matrices)
        stacked = isinstance(parent, _LISTS | nn.Sequential) and path != ""
        stacked = stacked and all(type(x) is type(module) for x in parent.children())
        whole = holds_more or (module is attention and not _is_bare(module))
        if isinstance(module, _TORCH_LAYERS) or (stacked and whole):
            return path
        # One whose first weights are not the attention's embeds its input, so is no block.
        if holds_more and matrices[0] in inside:
            around.append(path)
    return around[0] if around else paths[0]


def _is_bare(module: nn.Module) -> bool:
    return isinstance(module, nn.MultiheadAttention) or "att" in type(module).__name__.lower()


def token_axis(path: str, block: nn.Module, seen: Trace | None) -> int:
    """0 if the block takes `(T, B, D)`, and otherwise -2."""
    attention = next((x for x in block.modules() if isinstance(x, nn.MultiheadAttention)), None)
    if attention is None or attention.batch_first:
        return -2
    if block is attention or isinstance(block, _TORCH_LAYERS | _TORCH_STACKS | nn.Transformer):
        return 0
    if seen is not None and block in seen.inputs and attention in seen.inputs:
        given, length = seen.inputs[block], seen.inputs[attention][0]
        if given[0] != given[-2]:
            return 0 if given[0] == length else -2
    holders = [x for x in block.modules() if any(inner is attention for inner in x.modules())]
    if any(names_in(module) & _TRANSPOSES for module in holders):
        raise InputError(
            f"posenc cannot tell whether {described(path, block)} takes (B, T, D) or (T, B, D). "
            "Pass example=, an input of the model whose batch and length differ."
        )
    return 0


def parameter_names(module: nn.Module) -> tuple[str, ...]:
    return tuple(inspect.signature(type(module).forward).parameters)[1:]


@dataclass(eq=False)
class Entry:
    """Marks a module's first argument, and then runs it.

    It is no hook, since torch.compile would reuse the graph of a like model that has none.
    """

    installed: Installed
    name: str  # of the module, for messages
    parameters: tuple[str, ...]
    axis: int

    def run(self, forward: Function, /, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(self.parameters, args)) | kwargs  # noqa: B905 (strict does not compile)
        x = args[0] if args else given.get(self.parameters[0])
        if not isinstance(x, Tensor) or x.ndim < 2 or not x.is_floating_point():
            got = f"{x.dtype} {tuple(x.shape)}" if isinstance(x, Tensor) else type(x).__name__
            raise ValueError(
                f"The code is added to the first argument of {self.name}, which must be embedded "
                f"tokens, got {got}. Name a module that takes them with install(..., at=)."
            )
        tokens = x.movedim(self.axis, -2)
        rows = tokens.reshape(-1, *tokens.shape[-2:])
        encoding, times = self.installed.encoding, for_each(self.installed.times, rows)
        if encoding.reads_times and times is None:
            raise ValueError(
                "The installed encoding reads the clock. Set model.posenc.times to each token's "
                "time in Unix seconds, (T,) or (B, T), before the call."
            )
        marked = encoding.embed(rows, for_each(self._positions(given, rows), rows), times=times)
        marked = marked.reshape(tokens.shape).movedim(-2, self.axis)
        return forward(
            *(marked if value is x else value for value in args),
            **{name: marked if value is x else value for name, value in kwargs.items()},
        )

    def _positions(self, given: dict[str, Any], rows: Tensor) -> Tensor | None:
        own = self.installed.positions
        positions = position_ids(given) if own is None else own
        for name, cache in given.items():
            if hasattr(cache, "get_seq_length"):  # one of transformers
                if positions is None:
                    steps = torch.arange(rows.shape[1], device=rows.device)
                    positions = steps + cache.get_seq_length()
                if _needs_all_tokens(self.installed.encoding) and cache.get_seq_length():
                    check_decoding(self.installed, self.name, placed=True)
            elif ("cache" in name or "past" in name) and _holds_tokens(cache):
                check_decoding(self.installed, self.name, placed=positions is not None)
        return positions


def check_decoding(installed: Installed, name: str, placed: bool) -> None:
    """Refuse a code that would be wrong on new tokens alone. `placed`: it has their positions."""
    if _needs_all_tokens(installed.encoding):
        raise ValueError(
            f"{name} is decoding from a cache, and this encoding's code depends on the other "
            "tokens. Run the whole sequence (use_cache=False)."
        )
    if not placed:
        raise ValueError(
            f"{name} is decoding from a cache, and the added code would count the new tokens from "
            "0. Set model.posenc.positions to theirs before each call, or run the whole sequence."
        )


def _needs_all_tokens(encoding: Encoding) -> bool:
    added = (part for part in parts_of(encoding) if uses(part, "embed"))
    return encoding.reads_neighbours or not all(part.abilities.length_independent for part in added)


def position_ids(given: dict[str, Any]) -> Tensor | None:
    """The positions that a model passes to its own layers, as those of transformers do."""
    told = given.get("position_ids")
    return told if isinstance(told, Tensor) and told.ndim <= 2 else None


def for_each(rows: Tensor | None, batch: Tensor) -> Tensor | None:
    """A row for each example, repeated where the model has split each into several sequences."""
    if rows is None or rows.ndim == 1 or len(rows) in (1, len(batch)) or len(batch) % len(rows):
        return rows
    return rows.repeat_interleave(len(batch) // len(rows), dim=0)


def _holds_tokens(cache: object) -> bool:
    if isinstance(cache, (dict, list, tuple)):
        return any(map(_holds_tokens, cache.values() if isinstance(cache, dict) else cache))
    return isinstance(cache, Tensor) and cache.numel() > 0
