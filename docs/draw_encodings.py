"""Redraws the pictures of encodings.md: python docs/draw_encodings.py"""

import io
from pathlib import Path

import torch
from PIL import Image

import posenc
from posenc.encodings.registry import REGISTRY

USUAL = {"dim": 32, "heads": 4, "length": 128}
ROTATION = {"dim": 64, "heads": 1, "length": 1024}
SIZES = {
    "calendar": USUAL | {"length": 14 * 24},
    "rotary": ROTATION,
    "xpos": ROTATION,
    "pope": ROTATION,
}


def draw(name: str) -> None:
    torch.manual_seed(0)
    sizes, picture = SIZES.get(name, USUAL), io.BytesIO()
    posenc.plot.encoding(name, **sizes).savefig(picture, dpi=100)
    small = Image.open(picture).convert("RGB").quantize(255)
    small.save(Path(__file__).parent / "images" / f"{name}.png", optimize=True)


if __name__ == "__main__":
    for name in REGISTRY:
        draw(name)
