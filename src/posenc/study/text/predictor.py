"""The likeliest bytes to follow a text."""

from dataclasses import dataclass

import pandas as pd
import torch

from posenc.data.datasets import Text
from posenc.study.batches import Batch, Forward

_LISTED = 10


@dataclass(frozen=True)
class TextPredictor:
    lookback: int

    def predict(self, data: Text, forward: Forward) -> pd.DataFrame:
        context = list(data.content[-self.lookback :])
        # Padding after the text is hidden by the causal mask, and keeps the training length.
        tokens = torch.tensor([context + [0] * (self.lookback - len(context))])
        outputs = forward(Batch(tokens, torch.arange(self.lookback), None, None, tokens))
        chances, values = outputs[0, len(context) - 1].double().softmax(dim=-1).topk(_LISTED)
        spelt = [repr(bytes([value]))[2:-1] for value in values.tolist()]
        return pd.DataFrame({"byte": values.numpy(), "text": spelt, "probability": chances.numpy()})
