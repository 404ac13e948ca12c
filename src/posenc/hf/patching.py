"""Exact rotary tables for a Hugging Face model. transformers is not imported."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor, nn

from posenc.core.errors import InputError
from posenc.encodings.rotary import Rotary
from posenc.encodings.scalings import keys_of
from posenc.hf.configs import from_config
from posenc.hf.rotary_modules import as_configured, is_rotary_module
from posenc.hf.settings import settings_of

_Model = TypeVar("_Model", bound=nn.Module)

_ORIGINAL, _MOST = "original_max_position_embeddings", "max_position_embeddings"
_ALL_LAYERS = "all"
_COMPARED = 8  # positions at which the new tables must equal the model's own
_FOLLOW_THE_LENGTH = ("dynamic", "longrope")
_READ_BY_MODELS = ("rope_type", "layer_types", "mrope_section")  # off their rotary module
_SECTION_ORDERS: tuple[Literal["bands", "turns"], ...] = ("bands", "turns")
# How the families hand the cosines and sines of the pairs to their attention layers.
_PACKINGS: dict[str, Callable[[Tensor, Tensor], Any]] = {
    "halves": lambda *tables: tuple(torch.cat((x, x), dim=-1) for x in tables),
    "interleaved": lambda *tables: tuple(x.repeat_interleave(2, dim=-1) for x in tables),
    "pairs": lambda *tables: tables,
    "complex": torch.complex,
}


def patch(
    model: _Model, *, scaling: Mapping[str, object] | None = None, length: int | None = None
) -> _Model:
    """Swap the rotary tables of a transformers model for exact ones, in place, and return it.

    They are right at any position, and no cast can spoil them. `scaling` replaces the config's
    own to extend the context, as in `{"rope_type": "yarn", "factor": 4}`; where layers differ, it
    goes to the full-attention ones. Dynamic and LongRoPE scalings follow the last position of each
    call, as in transformers, unless `length` fixes them.

    The weights and the config stay as they are, so patch a model again after loading it.
    """
    if not isinstance(model, nn.Module):
        raise InputError(f"patch takes a loaded transformers model, got {type(model).__name__}.")
    if not isinstance(scaling, Mapping | None):
        raise InputError(
            f"scaling must be a dictionary such as {{'rope_type': 'yarn', 'factor': 4}}, "
            f"got {scaling!r}."
        )
    # Everything is built before anything is swapped, so that a refusal leaves the model whole.
    swaps = [
        (path, ExactTables(module, scaling, length))
        for path, module in model.named_modules(remove_duplicate=False)
        if path and (isinstance(module, ExactTables) or _takes_positions(module))
    ]
    if not swaps:
        raise InputError(
            f"{type(model).__name__} has no rotary module to patch. patch serves the families "
            "that turn position_ids into tables in one module, such as Llama, Qwen, Gemma and "
            "GPT-NeoX."
        )
    for path, tables in swaps:
        owner, _, name = path.rpartition(".")
        parent = model.get_submodule(owner)
        setattr(parent, name, tables.train(parent.training))
    return model


def _takes_positions(module: nn.Module) -> bool:
    if not is_rotary_module(module) or "vision" in type(module).__name__.lower():
        return False
    return "position_ids" in inspect.signature(module.forward).parameters


@dataclass(frozen=True)
class _Form:
    """How one family lays out its tables."""

    packing: str  # a key of `_PACKINGS`
    section_order: Literal["bands", "turns"]
    follows_dtype: bool  # some families keep their tables in float32

    def encoding(
        self, like: Rotary, scaling: Mapping[str, object] | None, length: int | None
    ) -> Rotary:
        """The rotated channels of `like` alone, under `scaling`."""
        return Rotary(
            like.rotary_dim,
            base=like.base,
            layout="halves",
            scaling=scaling,
            length=length,
            sections=like.sections,
            section_order=self.section_order,
        )

    def tables(self, encoding: Rotary, x: Tensor, position_ids: Tensor) -> Any:
        positions = position_ids.to(x.device)
        positions = positions.movedim(0, -1) if positions.ndim == 3 else positions
        # Rotating the pair (1, 0) by an angle gives its cosine and sine.
        wide = torch.promote_types(x.dtype, torch.float32)
        unit = x.new_zeros(len(positions), 1, positions.shape[1], encoding.head_dim, dtype=wide)
        unit[..., : encoding.head_dim // 2] = 1
        rotated = encoding.rotate(unit, unit, positions)[0][:, 0]
        cos, sin = rotated.to(x.dtype if self.follows_dtype else wide).chunk(2, -1)
        return _PACKINGS[self.packing](cos, sin)


class ExactTables(nn.Module):
    """Stands in for a transformers rotary module, and answers in the same form."""

    _form: _Form

    def __init__(
        self, original: nn.Module, scaling: Mapping[str, object] | None, length: int | None
    ) -> None:
        super().__init__()
        self.config: Any = original.config
        for name in _READ_BY_MODELS:
            if hasattr(original, name):
                setattr(self, name, getattr(original, name))
        by_layer = getattr(original, "rope_type", None)
        kinds = list(by_layer) if isinstance(by_layer, dict) else [_ALL_LAYERS]
        configured = {kind: _configured(self.config, kind) for kind in kinds}
        if isinstance(original, ExactTables):
            self._form = original._form
        else:
            self._form = _form_of(original, configured)
        self._encodings = nn.ModuleDict()
        for kind, own in configured.items():
            chosen: Mapping[str, object] | None = own.scaling
            if scaling is not None and (kind != "sliding_attention" or len(kinds) == 1):
                chosen = _completed(scaling, self.config)
            self._encodings[kind] = self._form.encoding(own, chosen, length)

    def forward(self, x: Tensor, position_ids: Tensor, layer_type: str | None = None) -> Any:
        """The tables for `position_ids`, `(B, T)` or `(A, B, T)`, on the device of `x`."""
        encoding = self._encodings[
            _ALL_LAYERS if _ALL_LAYERS in self._encodings else str(layer_type)
        ]
        assert isinstance(encoding, Rotary)
        if encoding.length is None and _rope_type(encoding.scaling or {}) in _FOLLOW_THE_LENGTH:
            length = max(1, int(position_ids.max()) + 1)
            encoding = self._form.encoding(encoding, encoding.scaling, length)
        return self._form.tables(encoding, x, position_ids)


def _form_of(original: nn.Module, configured: dict[str, Rotary]) -> _Form:
    """The form in which our tables equal the original's at the first positions."""
    fresh = as_configured(original) or original
    x = torch.zeros(1, _COMPARED, 1)
    positions = {kind: _first_positions(own) for kind, own in configured.items()}

    def theirs(kind: str, x: Tensor) -> Any:
        return fresh(x, positions[kind], *(() if kind == _ALL_LAYERS else (kind,)))

    def ours(kind: str, form: _Form) -> Any:
        own = configured[kind]
        return form.tables(form.encoding(own, own.scaling, _COMPARED), x, positions[kind])

    with suppress(IndexError, RuntimeError, TypeError):  # it takes positions in another form
        follows_dtype = theirs(next(iter(configured)), x.bfloat16())[0].dtype == torch.bfloat16
        for section_order, packing in product(_SECTION_ORDERS, _PACKINGS):
            form = _Form(packing, section_order, follows_dtype)
            if all(_agree(theirs(kind, x), ours(kind, form)) for kind in configured):
                return form
    raise InputError(
        f"posenc cannot reproduce the tables of {type(original).__name__} from its config, so "
        "it has left the model as it was."
    )


def _first_positions(encoding: Rotary) -> Tensor:
    """Another start on each axis, so that the order of the sections shows."""
    steps = torch.arange(_COMPARED)[None]
    if not encoding.sections:
        return steps
    return torch.stack([steps + axis for axis in range(encoding.axes)])


def _agree(theirs: Any, ours: Any) -> bool:
    theirs, ours = (torch.stack(x) if isinstance(x, tuple) else x for x in (theirs, ours))
    same_kind = theirs.shape == ours.shape and theirs.dtype == ours.dtype
    return same_kind and torch.allclose(theirs, ours, rtol=1e-4, atol=1e-5)


def _configured(config: Any, kind: str) -> Rotary:
    # The layout is that of the tables here; the model goes on pairing its channels as it did.
    layer_type = None if kind == _ALL_LAYERS else kind
    try:
        encoding = from_config(config, layer_type=layer_type, layout="halves")
    except InputError:
        if layer_type or "sliding_attention" not in (getattr(config, "layer_types", None) or ()):
            raise
        # One module, but only the sliding layers use it, as in Cohere 2.
        encoding = from_config(config, layer_type="sliding_attention", layout="halves")
    assert isinstance(encoding, Rotary)
    return encoding


def _rope_type(scaling: Mapping[str, object]) -> str:
    return str(scaling.get("rope_type", scaling.get("type")))


def _completed(scaling: Mapping[str, object], config: Any) -> dict[str, object]:
    """`scaling`, with the training length from the config where its type needs one."""
    trained = settings_of(config).get(_MOST)
    if "rope_type" not in scaling and "type" not in scaling:
        raise InputError(f"scaling needs a 'rope_type', such as 'yarn'; got {dict(scaling)}.")
    keys = keys_of(_rope_type(scaling))
    needed = [_ORIGINAL] if _ORIGINAL in keys else [_MOST] if _MOST in keys else []
    return {**dict.fromkeys(needed, trained), **scaling}
