"""Does the model see which way the order runs?"""

import torch

from posenc.auditing.context import Context
from posenc.auditing.findings import Finding, percent
from posenc.auditing.shuffling import attention_sees, reordering_effect


def check_direction(ctx: Context) -> Finding:
    if not ctx.sees_order:
        return Finding("skip", "The model was not found to see order at all.")
    backwards = torch.arange(ctx.profile.base.length).flip(0)
    moved = reordering_effect(ctx, backwards)
    measures = {"change": moved}
    if moved > ctx.profile.noise.floor or attention_sees(ctx, backwards):
        evidence = f"Reversing the tokens changes the output by {percent(moved)}."
        return Finding("pass", evidence, measures=measures)
    return Finding(
        "warn",
        "The model cannot tell a sequence from its reverse: reversed tokens give the same "
        f"outputs, at most reordered (a change of {percent(moved)}).",
        "The encoding depends on distance alone, as ALiBi does without a causal mask. If a rise "
        "must differ from a fall, add rotary, a T5 bias or an absolute encoding.",
        measures,
    )
