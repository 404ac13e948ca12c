"""What `install` leaves in a model."""

from torch import Tensor, nn

from posenc.encodings.base import Encoding


class Installed(nn.Module):
    """A model's `posenc`. It holds the `encoding` for all layers, so no weight is stored twice.

    `positions` and `times` are None, or what the encoding is given until they are set again.
    """

    def __init__(self, encoding: Encoding) -> None:
        super().__init__()
        self.encoding = encoding
        self.positions: Tensor | None = None
        self.times: Tensor | None = None
