"""The rotary encoding that a config describes, in its old spelling or its new one."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from posenc.core.errors import InputError, unknown
from posenc.core.guards import above_zero
from posenc.encodings.base import Encoding
from posenc.encodings.rotary import Rotary
from posenc.encodings.scalings import keys_of
from posenc.hf.settings import HEADS, WIDTH, Settings, section, size
from posenc.kernels.pairs import Layout

_FULL, _SLIDING = "full_attention", "sliding_attention"
_ORIGINAL, _MOST = "original_max_position_embeddings", "max_position_embeddings"
_SHARE = "partial_rotary_factor"
# Keys that configs carry in the rope dictionary even where its type makes no use of them.
_IDLE = (_ORIGINAL, _MOST, _SHARE, "finetuned")


@dataclass(frozen=True)
class Family:
    """What a model's code knows and its config does not say."""

    layout: Layout = "halves"
    theta: float = 10000
    share: float | None = None  # of each head, rotated by default; None where all always is
    defaults: Mapping[str, object] = field(default_factory=dict)  # of top-level entries
    renamed: Mapping[str, str] = field(default_factory=dict)  # older names of scalings
    sections: tuple[int, ...] = ()
    section_order: Literal["bands", "turns"] = "bands"
    # By layer type: the old key of its base, that key's default, and whether it is scaled.
    layers: Mapping[str, tuple[str, float, bool]] = field(default_factory=dict)
    unrotated: str | None = None  # a layer type that has no encoding


_GLM = Family("interleaved", share=0.5, defaults={"head_dim": 128})
_GPTJ = Family("interleaved", share=1, defaults={"rotary_dim": 64})
_QWEN2_VL = Family(theta=1e6, sections=(16, 24, 24))
_GPT_OSS_SCALING = {"rope_type": "yarn", "factor": 32, "truncate": False, _ORIGINAL: 4096}

FAMILIES = {
    **dict.fromkeys(
        ("granite", "llama", "mistral", "olmo2", "qwen2", "qwen2_moe", "qwen3_moe", "starcoder2"),
        Family(),
    ),
    "codegen": _GPTJ,
    "cohere": Family("interleaved", theta=500_000),
    "cohere2": Family("interleaved", unrotated=_FULL),
    "deepseek_v3": Family("interleaved", defaults={"qk_rope_head_dim": 64}),
    "gemma": Family(defaults={"head_dim": 256}),
    "gemma2": Family(defaults={"head_dim": 256}),
    "gemma3": Family(
        defaults={"head_dim": 256},
        layers={_FULL: ("rope_theta", 1e6, True), _SLIDING: ("rope_local_base_freq", 1e4, False)},
    ),
    "glm": _GLM,
    "glm4": _GLM,
    "gpt_neox": Family(share=0.25),
    "gpt_oss": Family(
        theta=150_000, defaults={"head_dim": 64, "rope_parameters": _GPT_OSS_SCALING}
    ),
    "gptj": _GPTJ,
    "mixtral": Family(theta=1e6),
    "modernbert": Family(
        layers={
            _FULL: ("global_rope_theta", 160_000, True),
            _SLIDING: ("local_rope_theta", 10_000, True),
        }
    ),
    "phi": Family(share=0.5),
    "phi3": Family(share=1, renamed={"su": "longrope", "yarn": "longrope"}),
    "qwen2_5_vl": _QWEN2_VL,
    "qwen2_vl": _QWEN2_VL,
    "qwen3": Family(defaults={"head_dim": 128}),
    "qwen3_vl": Family(
        theta=500_000, defaults={"head_dim": 128}, sections=(24, 20, 20), section_order="turns"
    ),
    "stablelm": Family(share=0.25),
}


def rotary(
    settings: Settings,
    family: Family,
    layer_type: str | None,
    length: int | None,
    layout: Layout | None,
) -> Encoding:
    """The encoding of one type of layer. What a config leaves out, its `family` fills in."""
    settings = {**family.defaults, **settings}
    rope = _rope_of_layer(settings, family, layer_type)
    if rope is None:
        return Encoding()
    head_dim = _head_dim(settings)
    older = rope.pop("type", "default")
    kind = str(rope.pop("rope_type", older))
    kind = {"mrope": "default", **family.renamed}.get(kind, kind)
    base = rope.pop("rope_theta")
    share = rope.get(_SHARE, settings.get("rotary_pct", settings.get(_SHARE, family.share)))
    rotary_dim = head_dim
    if kind == "proportional":
        rope[_SHARE] = 1 if share is None else share
    elif family.share is not None:
        rotary_dim = settings.get("rotary_dim", int(head_dim * above_zero(_SHARE, share)))
    sections = rope.pop("mrope_section", family.sections or None)
    in_turn = rope.pop("mrope_interleaved", False) and not family.sections
    if layout is None:
        halves = "qk_rope_head_dim" in settings and settings.get("rope_interleave") is False
        layout = "halves" if halves else family.layout
    return Rotary(
        head_dim,
        base,
        layout,
        rotary_dim=rotary_dim,
        scaling=_scaling(kind, rope, settings),
        length=length,
        sections=sections,
        section_order="turns" if in_turn else family.section_order,
    )


def _head_dim(settings: Settings) -> int:
    if "qk_rope_head_dim" in settings or "head_dim" in settings:
        return size(settings, "qk_rope_head_dim", "head_dim")
    return size(settings, *WIDTH) // size(settings, *HEADS)


def _rope_of_layer(settings: Settings, family: Family, layer_type: str | None) -> Settings | None:
    """One layer type's rope dictionary in the new spelling, or None where nothing is rotated."""
    by_layer = _ropes_by_layer(settings, family)
    if layer_type is None:
        first, *others = by_layer.values()
        if any(other != first for other in others):
            raise InputError(
                "This model's encoding differs between its layers. Pass layer_type="
                f"{' or '.join(map(repr, by_layer))}."
            )
        return first
    if layer_type not in by_layer:
        raise unknown("layer type", str(layer_type), by_layer)
    return by_layer[layer_type]


def _ropes_by_layer(settings: Settings, family: Family) -> Mapping[str, Settings | None]:
    old, new = section(settings, "rope_scaling"), section(settings, "rope_parameters")
    theta = settings.get("rotary_emb_base", settings.get("rope_theta", family.theta))
    nested = next((rope for rope in (new, old) if _is_by_layer(rope)), {})
    flat = next((rope for rope in (old, new) if rope and not _is_by_layer(rope)), {})
    if family.layers:
        by_layer = {}
        for name, (key, default, scaled) in family.layers.items():
            own = {"rope_theta": settings.get(key, default), **section(nested, name)}
            by_layer[name] = own | flat if scaled else own
        return by_layer
    if nested:
        return {name: {"rope_theta": theta, **section(nested, name)} for name in nested}
    shared = {"rope_theta": theta, **flat}
    if family.unrotated:
        return {_FULL: shared, _SLIDING: shared, family.unrotated: None}
    listed = settings.get("layer_types")
    names = [str(name) for name in listed] if isinstance(listed, list | tuple) else []
    return dict.fromkeys([_FULL, _SLIDING, *names], shared)


def _is_by_layer(rope: Settings) -> bool:
    return any(isinstance(value, Mapping) for value in rope.values())


def _scaling(kind: str, rope: Settings, settings: Settings) -> Settings | None:
    """`Rotary`'s scaling, with the lengths that a config keeps outside its rope dictionary."""
    keys = keys_of(kind)
    scaling = {key: value for key, value in rope.items() if key in keys or key not in _IDLE}
    most = settings.get(_MOST, rope.get(_MOST))
    if _MOST in keys:
        scaling[_MOST] = most
    if _ORIGINAL in keys:
        original = scaling[_ORIGINAL] = settings.get(_ORIGINAL, rope.get(_ORIGINAL, most))
        if kind != "llama3" and "factor" not in scaling:
            scaling["factor"] = above_zero(_MOST, most) / above_zero(_ORIGINAL, original)
    return None if kind == "default" and not scaling else {"rope_type": kind, **scaling}
