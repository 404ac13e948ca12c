"""Switching off the position code that a model already has."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from posenc.core.errors import InputError
from posenc.encodings.base import Encoding
from posenc.nn.installing.calls import own_forward
from posenc.nn.installing.names import (
    Named,
    Part,
    chosen,
    is_from_transformers,
    joined,
    parent_of,
)

# What the families of transformers call theirs.
_KNOWN = frozenset(
    {
        "embed_positions",
        "pos_conv_embed",
        "position_embedding",
        "position_embeddings",
        "position_enc",
        "positions_embed",
        "relative_attention_bias",
        "rotary_emb",
        "rotary_emb_local",
        "wpe",
    }
)
_BLANKED = "_posenc_blanked"


def present_code(model: nn.Module, replace: Named | None) -> dict[str, Part]:
    """What `replace` names, by its path. With None, what a transformers model is known to have."""
    parts: dict[str, Part] = {}
    for path, module in model.named_modules(remove_duplicate=False):
        parts |= {path: module} if path else {}
        parts |= {joined(path, name): x for name, x in _tensors(module).items()}
    if replace is not None:
        paths = chosen("replace", replace, parts, "module or parameter")
        return {path: parts[path] for path in paths}
    families = [
        joined(path, "") for path, module in model.named_modules() if is_from_transformers(module)
    ]
    found: dict[str, Part] = {
        path: part
        for path, part in parts.items()
        if path.rpartition(".")[2] in _KNOWN
        and isinstance(part, nn.Module | nn.Parameter)
        and path.startswith(tuple(families))
    }
    if families and not found:
        raise InputError(
            f"posenc does not know where {type(model).__name__} keeps its position code. Name the "
            "modules or parameters with replace=, or pass replace=[] to switch nothing off."
        )
    return found


def rows_of(parts: dict[str, Part], dim: int) -> int | None:
    """The length of the first table among them whose rows are `dim` wide."""
    for part in parts.values():
        for table in [part] if isinstance(part, Tensor) else [*part.parameters(), *part.buffers()]:
            if table.ndim > 1 and table.shape[-1] == dim:
                return table.numel() // dim
    return None


def switch_off(model: nn.Module, path: str, part: Part) -> None:
    owner, name = model.get_submodule(parent_of(path)), path.rpartition(".")[2]
    if isinstance(part, Tensor):
        _blank(owner, name)
    elif isinstance(part, Encoding):
        setattr(owner, name, Encoding())
    elif _holds_tables(part):
        # The module still runs, so that its dropout, its norm and its scaling of the tokens stay.
        for module in part.modules():
            tensors = _tensors(module)
            if any(x.ndim > 1 for x in tensors.values()):
                for key in [key for key, x in tensors.items() if x.is_floating_point()]:
                    _blank(module, key)
        if type(part) is nn.Embedding:
            part.register_forward_pre_hook(_first_row)
    else:
        part.requires_grad_(False)
        part.forward = partial(_without_code, own_forward(part))


def blanked(module: nn.Module) -> list[Tensor]:
    """Its own tables that were switched off, and so hold no code on purpose."""
    return [getattr(module, name) for name in vars(module).get(_BLANKED, ())]


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    plain = {name: x for name, x in vars(module).items() if isinstance(x, Tensor)}
    registered = [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]
    return plain | dict(registered)


def _holds_tables(part: nn.Module) -> bool:
    """As opposed to frequencies, from which it may make new tables at any time."""
    tensors = [pair for module in part.modules() for pair in _tensors(module).items()]
    return any(x.ndim > 1 and x.is_floating_point() for _, x in tensors) and not any(
        "freq" in name or "cos" in name for name, _ in tensors
    )


def _blank(owner: nn.Module, name: str) -> None:
    """Make it a buffer under the same key, which neither training nor a checkpoint changes."""
    old, stored = getattr(owner, name), name in owner.state_dict()
    # A rotation's table multiplies, so the one that does nothing holds ones.
    value = int(old.is_complex() or "cos" in name.split("_"))
    delattr(owner, name)
    owner.register_buffer(name, torch.full_like(old.detach(), value), persistent=stored)
    vars(owner).setdefault(_BLANKED, []).append(name)
    owner.register_load_state_dict_post_hook(partial(_blank_again, name, value))  # type: ignore[no-untyped-call]


def _blank_again(name: str, value: int, owner: nn.Module, keys: object) -> None:
    setattr(owner, name, torch.full_like(getattr(owner, name), value))


def _first_row(table: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """So that the length of a blank table no longer limits that of the input."""
    return tuple(torch.zeros_like(ids) for ids in args)


def _without_code(forward: Any, *args: Any, **kwargs: Any) -> Any:
    """What a module that computes its code would give if that code did nothing."""
    output, given = forward(*args, **kwargs), (*args, *kwargs.values())
    if isinstance(output, (tuple, list)):
        if len(given) >= len(output) and all(map(_alike, output, given)):  # rotated q and k
            return given[: len(output)]
        cos, sin = output
        return torch.ones_like(cos), torch.zeros_like(sin)
    if output.is_complex():
        return torch.ones_like(output)
    if not given or not _alike(output, given[0]) or output.ndim < 3:
        return torch.zeros_like(output)
    # It returns either the code or the tokens with the code, and only the latter vary with them.
    if args:
        other = forward(args[0] + 1, *args[1:], **kwargs)
    else:
        other = forward(**kwargs | {next(iter(kwargs)): given[0] + 1})
    return given[0] * (output != other).any()


def _alike(output: Tensor, given: object) -> bool:
    return isinstance(given, Tensor) and given.is_floating_point() and given.shape == output.shape
