"""Hugging Face models and their configs."""

from posenc.hf.patching import patch

__all__ = ["patch"]
