import math
import os
from pathlib import Path

import pytest
import torch
from huggingface_hub import hf_hub_download

from castwell.grammars.decoding import matcher
from castwell.grammars.vocabulary import Vocabulary
from tests.support import MODEL, running_server

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # before anything imports Triton

from tests.models.synthetic import compiler_for


@pytest.fixture(autouse=True)
def keep_slow_engines(monkeypatch):
    """Whether a test gets a mask must not depend on how fast the machine is."""
    monkeypatch.setattr(matcher, "_SLOW_SECONDS", math.inf)


@pytest.fixture(scope="session")
def server():
    with running_server() as running:
        yield running


@pytest.fixture(scope="session")
def vocabulary():
    return Vocabulary(
        Path(hf_hub_download(MODEL, "tokenizer.json")).read_text(encoding="utf-8"), 49152, [2]
    )


@pytest.fixture(scope="session")
def compile_constraint(vocabulary):
    return compiler_for(vocabulary)
