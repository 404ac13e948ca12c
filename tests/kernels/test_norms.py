"""The native RMSNorm gives what PyTorch's own gives."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from posenc.kernels.norms import RMSNorm


def norms(width):
    ours, theirs = RMSNorm(width), nn.RMSNorm(width)
    nn.init.normal_(ours.weight)
    theirs.load_state_dict(ours.state_dict())
    return ours, theirs


@pytest.mark.parametrize("width", [4, 6, 24, 64])
def test_the_norm_and_its_gradients(kernels, width):
    x = torch.randn(3, 200, width) * torch.tensor([1, 1e-4, 0])[:, None, None]
    x, gradient, results = x[:, 7:].requires_grad_(), torch.randn(3, 193, width), []
    for norm in norms(width):
        output = norm(x)
        d_x, d_weight = torch.autograd.grad(output, (x, norm.weight), gradient)
        results.append((output, d_x / torch.tensor([1, 3e3, 3e3])[:, None, None], d_weight / 20))
    assert_close(*results)


def test_the_norm_has_second_gradients():
    x = torch.randn(2, 8)
    hessians = [
        torch.autograd.functional.hessian(lambda x, norm=norm: norm(x).sum(), x)
        for norm in norms(8)
    ]
    assert_close(*hessians)
