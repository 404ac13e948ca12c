"""One colour for each encoding, the same in every figure and page.

The usual eight stay apart under red-green colour blindness, on light and on dark paper. Sixteen
cannot, so every mark also carries its name.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import cycle

from posenc.study.arms import INDEX_MARK

COLOURS = {
    "none": "#8c959f",
    "integer": "#8f6b4a",
    "fraction": "#b9ac70",
    "binary": "#62c4e0",
    "sinusoidal": "#2f7fe0",
    "learned": "#f5a500",
    "rotary": "#dc5200",
    "alibi": "#964a8b",
    "tape": "#009e73",
    "t5": "#cc79a7",
    "time2vec": "#7e8f00",
    "xpos": "#ee6677",
    "kerple": "#9580f0",
    "calendar": "#2c8494",
    "fourier": "#6cbf84",
    "fire": "#cc2f5f",
}
NEGATIVE, POSITIVE = "#2f7fe0", "#dc5200"  # of a vector's entries; zero is the paper itself


@dataclass(frozen=True)
class Look:
    colour: str
    number: int  # marks the arm's artists and table rows, which a page lights up together
    twin: bool  # counts rows; it has its encoding's colour, hollow or dashed

    @property
    def gid(self) -> str:
        return f"arm:{self.number}"


def looks(names: Iterable[str]) -> dict[str, Look]:
    """An encoding of the user's own, or a variant, takes a colour that the others leave free."""
    bases = {name: name.removesuffix(INDEX_MARK) for name in names}
    free = [colour for name, colour in COLOURS.items() if name not in (*bases.values(), "none")]
    spare = cycle(free[::-1] or list(COLOURS.values())[:0:-1])
    colours = {base: COLOURS.get(base) or next(spare) for base in dict.fromkeys(bases.values())}
    return {
        name: Look(colours[base], number, name != base)
        for number, (name, base) in enumerate(bases.items())
    }
