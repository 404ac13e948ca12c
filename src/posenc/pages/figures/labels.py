"""Users' names, made short enough for the side of a figure."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, takewhile
from unicodedata import east_asian_width

_LONGEST = 20  # in Latin letters


def label(text: str, longest: int = _LONGEST) -> str:
    """On one line, and cut in the middle, since long names tend to differ at an end."""
    text = " ".join("".join(c if c >= " " else " " for c in text).split())
    if _start(text, longest) == text:
        return text
    return f"{_start(text, longest // 2)}…{_start(text[::-1], (longest - 1) // 2)[::-1]}"


def labels(names: Sequence[str], longest: int = _LONGEST) -> list[str]:
    """No two alike: names that would be cut to the same label show where they first differ."""
    cut = [label(name, longest) for name in names]
    found = list(cut)
    for shared in (text for text, count in Counter(cut).items() if count > 1):
        group = [i for i, text in enumerate(cut) if text == shared]
        columns = zip(*(names[i] for i in group), strict=False)
        same = "".join(c[0] for c in takewhile(lambda c: len(set(c)) == 1, columns))
        word = max(len(re.sub(r"[\w.]*$", "", same)), len(same) - longest // 3)
        for i in group:
            rest = _start(names[i][word:], longest - longest // 3 - 2)
            more = "…" * (rest != names[i][word:])
            found[i] = label(f"{_start(same, longest // 3)}…{rest}{more}", longest)
    counts = Counter(found)
    return [
        text if counts[text] == 1 else f"{label(text, longest - 4)} #{found[: i + 1].count(text)}"
        for i, text in enumerate(found)
    ]


def _start(text: str, room: int) -> str:
    """As much as fits, where a Chinese character is as wide as two letters."""
    widths = accumulate(2 if east_asian_width(c) in "WF" else 1 for c in text)
    return text[: sum(width <= room for width in widths)]
