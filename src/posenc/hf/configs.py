"""The encoding of a Hugging Face model, from its config alone. transformers is not imported."""

from collections.abc import Callable

from posenc.core.errors import InputError, unknown
from posenc.encodings.alibi import ALiBi
from posenc.encodings.base import Encoding
from posenc.encodings.learned import Learned
from posenc.encodings.sinusoidal import Sinusoidal
from posenc.encodings.t5 import T5Bias
from posenc.hf.rope import FAMILIES, Family, rotary
from posenc.hf.settings import HEADS, WIDTH, Settings, section, settings_of, size
from posenc.kernels.pairs import Layout


def from_config(
    config: object,
    *,
    layer_type: str | None = None,
    length: int | None = None,
    layout: Layout | None = None,
) -> Encoding:
    """The encoding that a config describes: a dictionary, a path or a transformers object.

    `layer_type` is "full_attention" or "sliding_attention" where those differ (Gemma 3,
    ModernBERT), and "encoder" or "decoder" for T5 and Whisper. `length` is the sequence length
    that dynamic and LongRoPE scalings are fixed for. `layout` is how a rotary model pairs its
    channels; no config says, so an unknown `model_type` needs it.

    Trained tables (T5, Whisper's decoder) start at random: copy the model's into `weight`.
    """
    settings = settings_of(config)
    if "text_config" in settings:
        settings = {"model_type": settings.get("model_type"), **section(settings, "text_config")}
    model_type = str(settings.get("model_type") or "")
    name = model_type.removesuffix("_text")
    if name not in FAMILIES and name not in _UNROTATED and layout is None:
        found = f"does not know the model type {model_type!r}" if name else "found no model_type"
        raise InputError(
            f"posenc {found}, and a config does not say how channels are paired. If the model is "
            "rotary, pass layout='halves' (its code has rotate_half) or layout='interleaved' "
            "(it takes every second channel)."
        )
    try:
        if name not in _UNROTATED:
            return rotary(settings, FAMILIES.get(name, Family(share=1)), layer_type, length, layout)
        if layout is not None:
            raise InputError(f"layout is for rotary models, and {name} is not one; leave it out.")
        if layer_type not in (None, "encoder", "decoder"):
            raise unknown("layer type", str(layer_type), ("encoder", "decoder"))
        decoder = layer_type == "decoder" if layer_type else bool(settings.get("is_decoder"))
        return _UNROTATED[name](settings, decoder)
    except InputError:
        raise
    except (OverflowError, ValueError) as error:
        raise InputError(f"In this config: {error}") from error


def _bloom(settings: Settings, decoder: bool) -> Encoding:
    return ALiBi(size(settings, *HEADS))


def _mpt(settings: Settings, decoder: bool) -> Encoding:
    attention = section(settings, "attn_config")
    if not attention.get("alibi", True):
        raise InputError(
            "This MPT config turns ALiBi off, which transformers' MPT does not support. "
            "Build the model's encoding with posenc.Learned or posenc.Rotary."
        )
    return ALiBi(size(settings, *HEADS), max_bias=attention.get("alibi_bias_max", 8))


def _t5(settings: Settings, decoder: bool) -> Encoding:
    return T5Bias(
        size(settings, *HEADS),
        settings.get("relative_attention_num_buckets", 32),
        settings.get("relative_attention_max_distance", 128),
        bidirectional=not decoder,
    )


def _whisper(settings: Settings, decoder: bool) -> Encoding:
    if decoder:
        return Learned(size(settings, *WIDTH), settings.get("max_target_positions", 448))
    return Sinusoidal(size(settings, *WIDTH), layout="halves", endpoint=True)


def _marian(settings: Settings, decoder: bool) -> Encoding:
    return Sinusoidal(size(settings, *WIDTH), layout="halves")


_UNROTATED: dict[str, Callable[[Settings, bool], Encoding]] = {
    "bloom": _bloom,
    "marian": _marian,
    "mpt": _mpt,
    "mt5": _t5,
    "t5": _t5,
    "whisper": _whisper,
}
