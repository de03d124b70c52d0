"""These tests run on a CUDA card where there is one, and otherwise in Triton's interpreter."""

import pytest
import torch


@pytest.fixture(scope="session")
def device():
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")
