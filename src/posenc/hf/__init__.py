"""Hugging Face models and their configs."""
