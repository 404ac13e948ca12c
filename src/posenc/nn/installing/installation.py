"""`install`: everything is found and checked first, so that a refusal leaves the model whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from torch import nn

from posenc.core.errors import InputError
from posenc.encodings.base import Encoding, check_encoding, uses
from posenc.nn.dense import acts_in_attention
from posenc.nn.installing import sites
from posenc.nn.installing.calls import own_forward
from posenc.nn.installing.entries import Entry, block_of, first_layers, parameter_names, token_axis
from posenc.nn.installing.installed import Installed
from posenc.nn.installing.layers import Layer, self_attentions, uses_the_interface
from posenc.nn.installing.names import Named, Part, chosen, described, is_from_transformers
from posenc.nn.installing.removal import present_code, switch_off
from posenc.nn.installing.sizing import Shape, check_fit, shape_of, sized
from posenc.nn.installing.tracing import Trace, trace
from posenc.nn.multihead_attention import MultiheadAttention, check_plain_keys

_Model = TypeVar("_Model", bound=nn.Module)


@dataclass(frozen=True)
class Survey:
    """Where an encoding would go in a model, and what it would replace."""

    layers: list[Layer]
    blocks: list[str]  # the paths of the modules before which a code is added
    present: dict[str, Part]
    shape: Shape
    seen: Trace | None


def install(
    model: _Model,
    encoding: Encoding | str,
    *,
    replace: Named | None = None,
    at: Named | None = None,
    attention: Named | None = None,
    example: object = None,
) -> _Model:
    """Put `encoding` into `model`, in place, and return it. Make the optimiser afterwards.

    A name is sized to the model, from its attributes or from how it runs on `example`: an input,
    or a tuple or a dictionary of arguments. Rotations and biases go into every self-attention, or
    into the modules that `attention` names. An additive code goes in before the first block, or
    before the modules that `at` names.

    `replace` names the modules or parameters that hold the model's present position code, which
    are switched off. In a transformers model they are found; pass `[]` to keep them.

    The encoding is then `model.posenc.encoding`. To give it other positions than `0..T-1`, or
    clock times, set `model.posenc.positions` or `model.posenc.times` before a call.
    """
    if not isinstance(model, nn.Module):
        raise InputError(f"install takes a torch.nn.Module, got {type(model).__name__}.")
    if not isinstance(encoding, str):
        check_encoding(encoding)
    found = survey(model, replace, at, attention, example)
    if isinstance(encoding, str):
        encoding = sized(encoding, found.shape)
    return put(model, encoding, found)


def survey(
    model: nn.Module,
    replace: Named | None,
    at: Named | None,
    attention: Named | None,
    example: object,
) -> Survey:
    for module in model.modules():
        own = isinstance(module, MultiheadAttention) and acts_in_attention(module.encoding)
        if own or isinstance(module, Installed):
            raise InputError(
                f"{type(model).__name__} already has an encoding from posenc in its layers. "
                "Install into a new model, or into a copy.deepcopy made beforehand."
            )
    present = present_code(model, replace)
    seen = None
    if example is not None:
        with _on_sdpa(model):
            seen = trace(model, example)
    layers = self_attentions(model, attention, seen)
    if at is None:
        blocks = [block_of(model, layer) for layer in first_layers(model, layers)]
    else:
        blocks = chosen("at", at, dict(model.named_modules()), "module")
    shape = shape_of(model, next(iter(layers), None), next(iter(blocks), ""), present, seen)
    return Survey(layers, blocks, present, shape, seen)


def put(model: _Model, encoding: Encoding, found: Survey) -> _Model:
    of_layers = [encoding.for_layer(i) for i in range(len(found.layers))]
    installed = Installed(encoding)
    inside = any(map(acts_in_attention, [encoding, *of_layers]))
    if inside:
        _check_layers(model, found, of_layers)
    entries = _entries(model, found, installed) if uses(encoding, "embed") else {}

    if inside:
        for config in _configs(model):
            config._attn_implementation = "sdpa"
    for path, part in found.present.items():
        switch_off(model, path, part)
    firsts = first_layers(model, found.layers) if entries else []
    for layer, own in zip(found.layers, of_layers, strict=True):
        # The blocks of transformers are handed their cache, so their entries need no guard.
        guards = layer in firsts and not (layer.by_hand or uses_the_interface(layer.module))
        if acts_in_attention(own) or guards:
            _take_over(layer, installed, own, guards)
    for block, entry in entries.items():
        block.forward = partial(Entry.run, entry, own_forward(block))
    if entries or inside:
        _leave_the_fused_paths(model)
    _attach(model, installed, [*entries, *(layer.module for layer in found.layers)])
    return model


def _check_layers(model: nn.Module, found: Survey, of_layers: list[Encoding]) -> None:
    if not found.layers:
        raise InputError(
            f"posenc found no self-attention in {type(model).__name__}: no nn.MultiheadAttention "
            "and no call of scaled_dot_product_attention. If it has either, pass example= or name "
            "the modules with attention=. Otherwise:\n\n" + sites.BY_HAND.format("The model")
        )
    for layer, encoding in zip(found.layers, of_layers, strict=True):
        if layer.by_hand:
            raise InputError(
                sites.BY_HAND.format(described(layer.path, layer.module))
                + " To leave it out, name the other modules with attention=."
            )
        within = set(layer.module.modules()) - {layer.module}
        if inner := next((x for x in found.layers if x.module in within), None):
            raise InputError(
                f"{described(layer.path, layer.module)} attends itself and also holds "
                f"{inner.path}, which would get the encoding twice. Move its own call of "
                "attention into a module of its own."
            )
        if getattr(getattr(layer.module, "config", None), "channel_attention", False):
            raise InputError(
                "With channel_attention, PatchTST runs one module over time and over the channels, "
                "which have no order. Switch that off, or use an additive encoding."
            )
        if isinstance(layer.module, nn.MultiheadAttention):
            check_plain_keys(layer.module)
        check_fit(encoding, layer, found.seen)
    for module in model.modules():
        if is_from_transformers(module) and not _can_use_sdpa(module):
            inside = set(module.children())
            if not any(map(is_from_transformers, inside)):
                raise InputError(
                    f"{type(module).__name__} cannot run on 'sdpa' attention, through which posenc "
                    "reaches a transformers model. Only an additive encoding can go into it."
                )


def _entries(model: nn.Module, found: Survey, installed: Installed) -> dict[nn.Module, Entry]:
    if not found.blocks:
        raise InputError(
            f"posenc found no attention in {type(model).__name__}, so no first block. Name the "
            "module that takes the embedded tokens with at=."
        )
    everywhere = [module for _, module in model.named_modules(remove_duplicate=False)]
    entries = {}
    for path in found.blocks:
        block = model.get_submodule(path)
        if isinstance(block, nn.ModuleList) and len(block):  # which is never called itself
            path, block = f"{path}.0", block[0]
        name = described(path, block)
        never_called = type(block).forward is nn.Module.forward
        if never_called or everywhere.count(block) > 1:
            fault = "has no forward" if never_called else "stands at several depths"
            raise InputError(
                f"The code would be added before {name}, which {fault}. Name a module that takes "
                "the embedded tokens once with at=."
            )
        axis = token_axis(path, block, found.seen)
        entries[block] = Entry(installed, name, parameter_names(block), axis)
    return entries


def _take_over(layer: Layer, installed: Installed, encoding: Encoding, is_first: bool) -> None:
    module = layer.module
    name, parameters = described(layer.path, module), parameter_names(module)
    site = sites.Site(
        installed, encoding, name, module, own_forward(module), parameters, layer.settled, is_first
    )
    module.forward = partial(sites.run, site)


def _leave_the_fused_paths(model: nn.Module) -> None:
    """At inference PyTorch's encoder packs its rows, and its layers bypass their `self_attn`."""
    for module in model.modules():
        if isinstance(module, nn.TransformerEncoder):
            module.use_nested_tensor = False
        if isinstance(module, nn.TransformerEncoderLayer):
            module.activation_relu_or_gelu = 0  # only that path reads it


def _attach(model: nn.Module, installed: Installed, hosts: list[nn.Module]) -> None:
    weight = next((x for x in model.parameters() if x.is_floating_point()), None)
    if weight is not None:
        installed.to(weight.device, weight.dtype)
    installed.train(model.training)
    containers = nn.Sequential | nn.ModuleList | nn.ModuleDict
    # A container would run it as one more layer, so there a module within holds it.
    holders = [x for x in (model, *hosts, *model.modules()) if not isinstance(x, containers)]
    for holder in holders[:1]:
        holder.add_module("posenc", installed)
    if holders[:1] != [model]:
        vars(model)["posenc"] = installed


def _can_use_sdpa(model: nn.Module) -> bool:
    return bool(getattr(model, "_supports_sdpa", False))


def _configs(model: nn.Module) -> list[Any]:
    """Those that choose an attention function of transformers, and have not chosen sdpa."""
    layers = [module for module in model.modules() if uses_the_interface(module)]
    owners = [x for x in model.modules() if is_from_transformers(x) and _can_use_sdpa(x)]
    configs: list[Any] = [module.config for module in (*owners, *layers)] if layers else []
    return [config for config in configs if config._attn_implementation != "sdpa"]


@contextmanager
def _on_sdpa(model: nn.Module) -> Iterator[None]:
    able = all(_can_use_sdpa(x) for x in model.modules() if is_from_transformers(x))
    before = [(config, config._attn_implementation) for config in _configs(model) if able]
    try:
        for config, _ in before:
            config._attn_implementation = "sdpa"
        yield
    finally:
        for config, chosen_before in before:
            config._attn_implementation = chosen_before
