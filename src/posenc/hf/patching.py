"""Exact rotary tables for a Hugging Face model. transformers is not imported."""

import inspect
from collections.abc import Mapping
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn

from posenc.core.backend import default_modes
from posenc.core.errors import InputError
from posenc.encodings.rotary import Rotary
from posenc.encodings.scalings import keys_of
from posenc.hf.configs import text_model
from posenc.hf.matching import (
    ALL_LAYERS,
    Form,
    cos_and_sin,
    kinds_of,
    match,
    pairs_of,
    readings,
    rope_type,
    switching_length,
)
from posenc.hf.rotary_modules import is_rotary_module
from posenc.hf.settings import MOST, ORIGINAL, SHARE, entries_of, settings_of

_Model = TypeVar("_Model", bound=nn.Module)
_Form = Form  # its name in models that posenc 0.1.0 pickled

_READ_BY_MODELS = ("rope_type", "layer_types", "mrope_section")  # off their rotary module
_TRIAL_TOKENS = 4


def patch(
    model: _Model, *, scaling: Mapping[str, object] | None = None, length: int | None = None
) -> _Model:
    """Swap the rotary tables of a transformers model for exact ones, in place, and return it.

    They are right at any position, and no cast can spoil them. `scaling` replaces the config's
    own to extend the context, as in `{"rope_type": "yarn", "factor": 4}`; where layers differ, it
    goes to the full-attention ones. Dynamic and LongRoPE scalings follow the last position of each
    call, as in transformers, unless `length` fixes them.

    The new tables are compared with the old, and the model is run on a few tokens. If either goes
    wrong, this raises and the model is as it was. The weights and the config never change, so
    patch a model again after loading it.
    """
    if not isinstance(model, nn.Module):
        raise InputError(f"patch takes a loaded transformers model, got {type(model).__name__}.")
    if not isinstance(scaling, Mapping | None):
        raise InputError(
            f"scaling must be a dictionary such as {{'rope_type': 'yarn', 'factor': 4}}, "
            f"got {scaling!r}."
        )
    old = {
        path: module
        for path, module in model.named_modules(remove_duplicate=False)
        if path and (isinstance(module, ExactTables) or _takes_positions(module))
    }
    if not old:
        raise InputError(
            f"{type(model).__name__} has no rotary module to patch. patch serves the families "
            "that turn position_ids into tables in one module, such as Llama, Qwen, Gemma and "
            "GPT-NeoX; it leaves vision towers alone."
        )
    scaled = _of_text_model(model, old)
    with default_modes():
        new = {
            path: ExactTables(own, scaling if path in scaled else None, length).train(own.training)
            for path, own in old.items()
        }
    _swap_unless_it_breaks(model, old, new)
    return model


def _takes_positions(module: nn.Module) -> bool:
    name = type(module).__name__
    is_axial = getattr(module, "rope_type", None) == "axial"
    is_vision = is_axial or ("Vision" in name and "Text" not in name)
    if is_vision or not is_rotary_module(module):
        return False
    return "position_ids" in inspect.signature(module.forward).parameters


def _of_text_model(model: nn.Module, modules: Mapping[str, nn.Module]) -> list[str]:
    """Their paths, less those of an audio encoder or a codec, whose context is its own."""
    text = text_model(entries_of(getattr(model, "config", {}))).get("model_type")
    own = [path for path, each in modules.items() if entries_of(each)["model_type"] == text]
    return own or list(modules)


def _swap_unless_it_breaks(
    model: nn.Module, old: Mapping[str, nn.Module], new: Mapping[str, nn.Module]
) -> None:
    """Equal tables do not show how a model calls its module, or what else it reads off it."""
    owners = dict.fromkeys(_owner(model, path) for path in old)
    try:
        _put(model, new)
        failed = [(owner, error) for owner in owners if owner and (error := _trial(owner))]
    finally:
        _put(model, old)
    for owner, error in failed:
        if not _trial(owner):  # some need more than tokens, patched or not
            raise InputError(
                f"{type(owner).__name__} does not run with posenc's tables ({error!r}), so posenc "
                "has left the model as it was."
            ) from error
    _put(model, new)


def _put(model: nn.Module, modules: Mapping[str, nn.Module]) -> None:
    for path, module in modules.items():
        model.set_submodule(path, module)


def _owner(model: nn.Module, path: str) -> nn.Module | None:
    """The innermost module around `path` that takes tokens."""
    while path:
        path = path.rpartition(".")[0]
        module = model.get_submodule(path)
        if "input_ids" in inspect.signature(module.forward).parameters:
            return module
    return None


def _trial(module: nn.Module) -> Exception | None:
    """What a pass over a few tokens raises, if anything."""
    modes = {each: each.training for each in module.modules()}
    try:
        device = next(module.parameters()).device
        tokens = torch.ones(1, _TRIAL_TOKENS, dtype=torch.long, device=device)
        for each in modes:
            each.training = False
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            module(input_ids=tokens)
    except Exception as error:
        return error
    finally:
        for each, training in modes.items():
            each.training = training
    return None


class ExactTables(nn.Module):
    """Stands in for a transformers rotary module, and answers in the same form."""

    _form: Form
    _configured: dict[str, Rotary]

    def __init__(
        self, original: nn.Module, scaling: Mapping[str, object] | None, length: int | None
    ) -> None:
        super().__init__()
        self.config: Any = original.config
        for name in _READ_BY_MODELS:
            if hasattr(original, name):
                setattr(self, name, getattr(original, name))
        if isinstance(original, ExactTables):
            self._form = original._form
            self._configured = getattr(original, "_configured", None) or {
                kind: readings(original, kind)[0] for kind in kinds_of(original)
            }
        else:
            self._form, self._configured = match(original)
        self._encodings = nn.ModuleDict()
        for kind, own in self._configured.items():
            chosen: Mapping[str, object] | None = own.scaling
            if scaling is not None and ("sliding" not in kind or len(self._configured) == 1):
                chosen = _completed(scaling, own, self.config)
            self._encodings[kind] = pairs_of(own, chosen, length)
            if length is None and rope_type(chosen) == "longrope":
                short = cast(int, switching_length(chosen))
                self._encodings[kind] = pairs_of(own, chosen, short)
                self._encodings[f"{kind}_long"] = pairs_of(own, chosen, short + 1)

    def forward(self, x: Tensor, position_ids: Tensor, layer_type: str | None = None) -> Any:
        """The tables for `position_ids`, `(B, T)` or `(A, B, T)`, on the device of `x`."""
        kind = ALL_LAYERS if ALL_LAYERS in self._encodings else str(layer_type)
        encoding = cast(Rotary, self._encodings[kind])
        if encoding.length is None and switching_length(encoding.scaling):
            encoding = pairs_of(encoding, encoding.scaling, max(1, int(position_ids.max()) + 1))
        tables = cos_and_sin(encoding, x, position_ids)
        if f"{kind}_long" in self._encodings:  # chosen on the device, so that it compiles
            long = cos_and_sin(cast(Rotary, self._encodings[f"{kind}_long"]), x, position_ids)
            is_long = (position_ids >= cast(int, encoding.length)).any()
            tables = torch.where(is_long.to(x.device), long, tables)
        return self._form.pack(tables, x.dtype)


def _completed(scaling: Mapping[str, object], own: Rotary, config: Any) -> dict[str, object]:
    """`scaling`, with what its type needs to know of how the model was trained."""
    if "rope_type" not in scaling and "type" not in scaling:
        raise InputError(f"scaling needs a 'rope_type', such as 'yarn'; got {dict(scaling)}.")
    keys = keys_of(rope_type(scaling))
    if own.scaling and rope_type(own.scaling) == "proportional":
        if SHARE not in keys:
            raise InputError(
                "Some of this model's pairs were trained not to rotate, and that scaling would "
                "rotate them. Use {'rope_type': 'proportional', 'factor': ...}."
            )
        return {SHARE: own.scaling[SHARE], **scaling}
    needed = [ORIGINAL] if ORIGINAL in keys else [MOST] if MOST in keys else []
    return {**dict.fromkeys(needed, settings_of(config).get(MOST)), **scaling}
