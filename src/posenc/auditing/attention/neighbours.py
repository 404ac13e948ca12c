"""Layers that mix neighbouring tokens, and so give a model relative position outside attention."""

from collections.abc import Callable
from typing import Any

from posenc.auditing.attention.calls import AttentionCall, Kept, Watcher
from posenc.auditing.modes import RECURRENT

_CONVOLUTIONS = ("conv1d", "conv2d", "conv3d")


class Neighbours(Watcher[Kept]):
    """Also notes the recurrent layers, and the convolutions whose windows overlap."""

    def __init__(self, keep: Callable[[AttentionCall], Kept]) -> None:
        super().__init__(keep)
        self.recurs = False
        self.convolved: list[int] = []  # how many steps or pixels each one took in, less its kernel

    def compute(self, name: str, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        result = func(*args, **kwargs)
        self.recurs |= name in RECURRENT
        if name in _CONVOLUTIONS and len(args) > 1:
            steps, kernel, outputs = (x.shape[2:].numel() for x in (args[0], args[1], result))
            if kernel > 1 and kernel * outputs > steps:
                self.convolved.append(steps - kernel)
        return result

    def mixes(self, tokens: int, steps: int) -> bool:
        """Whether one has acted on `tokens`, rather than made them of the input's `steps`."""
        return self.recurs or (2 * tokens <= steps and any(n <= tokens for n in self.convolved))
