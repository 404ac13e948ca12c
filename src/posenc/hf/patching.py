"""Exact rotary tables for a Hugging Face model. transformers is not imported."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import product
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor, nn

from posenc.encodings.rotary import Rotary
from posenc.encodings.scalings import keys_of
from posenc.errors import InputError
from posenc.hf.configs import from_config
from posenc.hf.rotary_modules import as_configured, is_rotary_module
from posenc.hf.settings import settings_of

Model = TypeVar("Model", bound=nn.Module)

_ORIGINAL, _MOST = "original_max_position_embeddings", "max_position_embeddings"
_ALL_LAYERS = "all"
_READ_BY_MODELS = ("rope_type", "layer_types", "mrope_section")  # off their rotary module
_SECTION_ORDERS: tuple[Literal["bands", "turns"], ...] = ("bands", "turns")
# How the families hand the cosines and sines of the pairs to their attention layers.
_FORMS: dict[str, Callable[[Tensor, Tensor], Any]] = {
    "halves": lambda *tables: tuple(torch.cat((x, x), dim=-1) for x in tables),
    "interleaved": lambda *tables: tuple(x.repeat_interleave(2, dim=-1) for x in tables),
    "pairs": lambda *tables: tables,
    "complex": torch.complex,
}


def patch(
    model: Model, *, scaling: Mapping[str, object] | None = None, length: int | None = None
) -> Model:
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
        (parent, name, ExactTables(child, scaling, length))
        for parent in model.modules()
        for name, child in parent._modules.items()
        if child is not None and (isinstance(child, ExactTables) or _takes_positions(child))
    ]
    if not swaps:
        raise InputError(
            f"{type(model).__name__} has no rotary module to patch. patch serves the families "
            "that turn position_ids into tables in one module, such as Llama, Qwen, Gemma and "
            "GPT-NeoX."
        )
    for parent, name, tables in swaps:
        setattr(parent, name, tables.train(parent.training))
    return model


def _takes_positions(module: nn.Module) -> bool:
    if not is_rotary_module(module) or "vision" in type(module).__name__.lower():
        return False
    return "position_ids" in inspect.signature(module.forward).parameters


class ExactTables(nn.Module):
    """Stands in for a transformers rotary module, and answers in the same form."""

    config: Any
    encodings: nn.ModuleDict
    form: str
    section_order: Literal["bands", "turns"]
    follows_dtype: bool  # some families keep their tables in float32

    def __init__(
        self,
        original: nn.Module,
        scaling: Mapping[str, object] | None,
        length: int | None,
    ) -> None:
        super().__init__()
        self.config = config = original.config
        for name in _READ_BY_MODELS:
            if hasattr(original, name):
                setattr(self, name, getattr(original, name))
        self.length: int | None = None
        if isinstance(original, ExactTables):
            kinds = list(original.encodings)
        else:
            by_layer = getattr(original, "rope_type", None)
            kinds = list(by_layer) if isinstance(by_layer, dict) else [_ALL_LAYERS]
        configured = {kind: _configured(config, kind) for kind in kinds}
        self.encodings = nn.ModuleDict()
        if isinstance(original, ExactTables):
            self.form, self.follows_dtype = original.form, original.follows_dtype
            self.section_order = original.section_order
        else:
            self._imitate(original, configured)
        self.length = length
        for kind, own in configured.items():
            chosen: Mapping[str, object] | None = own.scaling
            if scaling is not None and (kind != "sliding_attention" or len(kinds) == 1):
                chosen = _completed(scaling, config)
            self.encodings[kind] = self._rebuilt(own, chosen, length)

    def forward(self, x: Tensor, position_ids: Tensor, layer_type: str | None = None) -> Any:
        encoding = self._encoding(_ALL_LAYERS if _ALL_LAYERS in self.encodings else layer_type)
        if self.length is None and _kind(encoding.scaling or {}) in ("dynamic", "longrope"):
            length = max(1, int(position_ids.max()) + 1)
            encoding = self._rebuilt(encoding, encoding.scaling, length)
        positions = position_ids.to(x.device)
        positions = positions.movedim(0, -1) if positions.ndim == 3 else positions
        # Turning the pair (1, 0) by an angle gives its cosine and sine.
        wide = torch.promote_types(x.dtype, torch.float32)
        unit = x.new_zeros(len(positions), 1, positions.shape[1], encoding.head_dim, dtype=wide)
        unit[..., : encoding.head_dim // 2] = 1
        turned = encoding.rotate(unit, unit, positions)[0][:, 0]
        return _FORMS[self.form](*turned.to(x.dtype if self.follows_dtype else wide).chunk(2, -1))

    def _encoding(self, kind: str | None) -> Rotary:
        encoding = self.encodings[str(kind)]
        assert isinstance(encoding, Rotary)
        return encoding

    def _rebuilt(
        self, like: Rotary, scaling: Mapping[str, object] | None, length: int | None
    ) -> Rotary:
        """The turning channels of `like` alone, under another scaling."""
        return Rotary(
            like.rotary_dim,
            like.base,
            "halves",
            scaling=scaling,
            length=length,
            sections=like.sections,
            section_order=self.section_order,
        )

    def _imitate(self, original: nn.Module, configured: dict[str, Rotary]) -> None:
        """Take the form in which our tables equal the original's at the first positions."""
        fresh = as_configured(original) or original
        x, steps = torch.zeros(1, 8, 1), torch.arange(8)[None]
        calls: list[tuple[Any, ...]] = []
        for kind, own in configured.items():
            positions = torch.stack([steps + a for a in range(own.axes)]) if own.sections else steps
            calls.append((positions,) if kind == _ALL_LAYERS else (positions, kind))
        with suppress(IndexError, RuntimeError, TypeError):  # it takes positions in another form
            self.follows_dtype = fresh(x.bfloat16(), *calls[0])[0].dtype == torch.bfloat16
            for self.section_order, self.form in product(_SECTION_ORDERS, _FORMS):
                for kind, own in configured.items():
                    self.encodings[kind] = self._rebuilt(own, own.scaling, None)
                if all(_agree(fresh(x, *call), self(x, *call)) for call in calls):
                    return
        raise InputError(
            f"posenc cannot reproduce the tables of {type(original).__name__} from its config, so "
            "it has left the model as it was."
        )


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


def _kind(scaling: Mapping[str, object]) -> str:
    return str(scaling.get("rope_type", scaling.get("type")))


def _completed(scaling: Mapping[str, object], config: Any) -> dict[str, object]:
    """`scaling`, with the training length from the config where its type needs one."""
    trained = settings_of(config).get(_MOST)
    if "rope_type" not in scaling and "type" not in scaling:
        raise InputError(f"scaling needs a 'rope_type', such as 'yarn'; got {dict(scaling)}.")
    keys = keys_of(_kind(scaling))
    needed = [_ORIGINAL] if _ORIGINAL in keys else [_MOST] if _MOST in keys else []
    return {**dict.fromkeys(needed, trained), **scaling}
