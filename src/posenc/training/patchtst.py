"""transformers' PatchTST, sized for the data."""

from typing import Any

from torch import nn

from posenc.core.errors import InputError
from posenc.tasks.options import Training
from posenc.tasks.whole import Dimensions

NAME = "patchtst"

_DROPOUT = 0.2


def settings(dimensions: Dimensions, training: Training) -> tuple[str, dict[str, Any]]:
    """The name of its class, and the arguments of its config."""
    if dimensions.patch >= dimensions.lookback:
        raise InputError(
            f"PatchTST needs more than one patch, and {dimensions.lookback} readings make only "
            f"one of {dimensions.patch}. Lower --patch."
        )
    config = {
        "context_length": dimensions.lookback,
        "num_input_channels": dimensions.channels,
        "patch_length": dimensions.patch,
        "patch_stride": dimensions.patch,
        "d_model": training.dim,
        "num_attention_heads": training.heads,
        "num_hidden_layers": training.layers,
        "ffn_dim": 2 * training.dim,
        "ff_dropout": _DROPOUT,
        "path_dropout": _DROPOUT,
    }
    if dimensions.horizon:  # with no pooling, it has the flatten head of its paper
        head: dict[str, Any] = {"prediction_length": dimensions.horizon, "pooling_type": None}
        return "PatchTSTForPrediction", config | head
    # Scaling each case by itself would erase its level, which may be what tells the classes apart.
    head = {"num_targets": dimensions.classes, "scaling": None}
    return "PatchTSTForClassification", config | head


def build(dimensions: Dimensions, training: Training) -> nn.Module:
    try:
        import transformers
    except ImportError:
        raise InputError(
            "PatchTST needs transformers. Install it with pip install '.[hf]' in a clone of posenc."
        ) from None
    kind, config = settings(dimensions, training)
    model: nn.Module = getattr(transformers, kind)(transformers.PatchTSTConfig(**config))
    return model
