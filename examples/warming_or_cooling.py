"""One line lets a plain nn.TransformerEncoder tell a warming week from a cooling one."""

import torch
from torch import nn

import posenc


class Classifier(nn.Module):
    def __init__(self, encoding):
        super().__init__()
        self.embed = nn.Linear(1, 16)
        self.encoding = encoding
        layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 1)
        self.head = nn.Linear(16, 2)

    def forward(self, x):
        tokens = self.encoding(self.embed(x))  # the one line
        return self.head(self.encoder(tokens).mean(dim=1))


def weeks(count):
    """Each week twice: warming (label 0), and the same readings backwards (label 1)."""
    warming = torch.randn(count, 7, 1).sort(dim=1).values
    return torch.cat([warming, warming.flip(1)]), torch.arange(2).repeat_interleave(count)


for encoding in (posenc.Encoding(), posenc.Sinusoidal(16)):
    torch.manual_seed(0)
    model = Classifier(encoding)
    optimiser = torch.optim.AdamW(model.parameters(), lr=0.01)
    for _ in range(100):
        x, labels = weeks(32)
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x), labels).backward()
        optimiser.step()

    x, labels = weeks(500)
    accuracy = (model.eval()(x).argmax(dim=1) == labels).float().mean()
    print(f"{type(encoding).__name__}: {accuracy:.0%} right")
