"""These tests need a process of their own: `make test-devices`, or `make test-gpu`."""

import pytest
import torch

from tests.devices import standin


@pytest.fixture(scope="session")
def device(request):
    if request.config.getoption("--device") == "standin":
        standin.register()
        return torch.device(standin.NAME, 0)
    found = torch.accelerator.current_accelerator(check_available=True)
    if found is None:
        pytest.exit("PyTorch finds no accelerator here. `make test-devices` needs none.", 2)
    return torch.device(found.type, 0)
