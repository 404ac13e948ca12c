"""A Hugging Face model by name or folder, with text to feed it. Its remote code is never run."""

import inspect
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
from torch import Tensor, nn

from posenc.core.errors import InputError

_CHARACTERS_A_TOKEN = 8  # a generous guess, to avoid tokenising far more text than is used
_FACTORY = (
    "Build it in a function that returns (model, example), and audit package.module:function."
)


@dataclass(frozen=True)
class Pretrained:
    model: nn.Module
    tokens: Tensor  # (1, T) of running text, or random if there is no tokenizer
    notes: tuple[str, ...]


def load_pretrained(name: str, text: str | None, length: int) -> Pretrained:
    """The model in float32, and about `length` tokens of `text`, or of Python's own manual."""
    source = _source(name)
    try:
        import transformers
    except ImportError:
        raise InputError(
            "Loading a Hugging Face model needs transformers. "
            "Install it with pip install '.[hf]' in a clone of posenc."
        ) from None
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    config = _load(transformers.AutoConfig, source)
    architecture = (config.architectures or [""])[0]
    if architecture and not hasattr(transformers, architecture):
        raise InputError(
            f"{name} is a {architecture}, which is not part of transformers, and posenc runs no "
            f"remote code. {_FACTORY}"
        )
    predicts = _predicts_tokens(transformers, config, architecture)
    loader = transformers.AutoModelForCausalLM if predicts else transformers.AutoModel
    model, loaded = _load(loader, source, dtype=torch.float32, output_loading_info=True)
    if "input_ids" not in inspect.signature(model.forward).parameters:
        raise InputError(f"{name} takes {model.main_input_name}, and not text. {_FACTORY}")
    notes = []
    if missing := sorted(key for key in loaded["missing_keys"] if "pooler" not in key):
        notes.append(f"{len(missing)} weights are not in the checkpoint, such as {missing[0]}.")
    tokens = _tokens(transformers, source, text or "\n".join(topics.values()), length)
    vocabulary = config.get_text_config().vocab_size
    if tokens is None or tokens.max() >= vocabulary:
        if text is not None:
            raise InputError(f"{name} has no tokenizer that fits it, so it cannot read the text.")
        tokens = torch.randint(vocabulary, (1, length), generator=torch.Generator().manual_seed(0))
        notes.append("No tokenizer was found, so the tokens are random and the loss says little.")
    elif predicts and tokens.shape[1] < length:
        notes.append(f"The text has {tokens.shape[1]:,} tokens; longer inputs repeat it.")
    elif text is None:
        notes.append("The text is Python's language reference.")
    return Pretrained(model, tokens, tuple(notes))


def _predicts_tokens(transformers: Any, config: Any, architecture: str) -> bool:
    if architecture:
        return architecture.endswith(("ForCausalLM", "LMHeadModel"))
    # BERT and its kin have a causal head too, but are not trained with it.
    is_masked = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    return type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not is_masked


def _source(name: str) -> str:
    path = Path(name).expanduser()
    if path.is_dir() and (path / "config.json").is_file():
        return str(path)
    if path.exists() or name.startswith((".", "/", "~")):
        raise InputError(
            f"{name} is not a folder with a config.json. Pass the folder that save_pretrained "
            "wrote, a Hugging Face name, package.module:function or file.py:function."
        )
    return name


def _load(loader: Any, source: str, **options: Any) -> Any:
    try:
        return loader.from_pretrained(source, trust_remote_code=False, **options)
    except Exception as error:  # the hub, safetensors and transformers each raise their own
        reason = str(error).strip().split("\n")[0].rstrip(". ")
        if "trust_remote_code" in str(error):
            raise InputError(
                f"{source} needs its own code to load, and posenc runs no remote code. {_FACTORY}"
            ) from None
        if Path(source).is_dir():
            raise InputError(f"Cannot load {source}: {reason}. {_FACTORY}") from None
        raise InputError(
            f"Cannot load {source!r} from Hugging Face: {reason}. Check the name and the "
            "connection; a gated model needs `hf auth login`."
        ) from None


def _tokens(transformers: Any, source: str, text: str, length: int) -> Tensor | None:
    try:
        tokenizer = _load(transformers.AutoTokenizer, source)
    except InputError:
        return None
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:  # made up from the config alone
        return None
    ids = tokenizer(text[: length * _CHARACTERS_A_TOKEN])["input_ids"][:length]
    return torch.tensor([ids]) if ids else None
