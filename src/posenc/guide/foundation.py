"""What `posenc audit` finds in time-series foundation models. A test audits each again."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Forecaster:
    name: str
    patch: int  # readings in a token, in its makers' usual setting
    encoding: str  # posenc's name for its kind
    finding: str  # in the words of the audit's check on attention
    meaning: str


FORECASTERS = (
    Forecaster(
        "PatchTST",
        16,
        "sinusoidal",
        "position in the tokens",
        "A table is added to the patches. Its last layer also reads them in a fixed order.",
    ),
    Forecaster(
        "Chronos-Bolt",
        16,
        "t5",
        "a bias that varies with distance",
        "Like ALiBi, but the charge for each distance is learned.",
    ),
    Forecaster(
        "Chronos-2", 16, "rotary", "rotary", "Each patch also carries the times of its readings."
    ),
    Forecaster(
        "TimesFM 2.0",
        32,
        "none",
        "no position",
        "Order enters through the causal mask alone: a patch sees only those before it.",
    ),
    Forecaster("TimesFM 2.5", 32, "rotary", "rotary", "The same mask, and rotation too."),
)
