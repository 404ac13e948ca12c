"""What makes a trial's step faster gives what PyTorch's own parts give."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from posenc.kernels.norms import RMSNorm
from posenc.study.optimiser import ClippedAdamW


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


def test_the_optimiser_is_clipping_and_then_adamw():
    ours = nn.ModuleList(nn.Linear(5, 5) for _ in range(3))
    ours[0].bias.requires_grad_(False)
    theirs, step = copy.deepcopy(ours), ClippedAdamW(ours.parameters()).step
    adamw = torch.optim.AdamW(theirs.parameters(), betas=(0.9, 0.95), fused=True)
    for n, size in enumerate([1e-2, 10, 1, 1e-3, 30, 1]):
        x = torch.randn(4, 5)
        for model in (ours, theirs):  # the last layer is used only now and then
            (model[1 + n % 2](model[0](x)).square().mean() * size).backward()
        step(0.1 / (n + 1))
        adamw.param_groups[0]["lr"] = 0.1 / (n + 1)
        nn.utils.clip_grad_norm_(theirs.parameters(), 1.0)
        adamw.step()
        adamw.zero_grad()
    assert_close(ours.state_dict(), theirs.state_dict())
