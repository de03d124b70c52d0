from functools import cache, partial
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from grammars.compiler import Compiler
from grammars.engines import load_engine
from grammars.vocabulary import Vocabulary
from tests.support import MODEL, running_server


@pytest.fixture(scope="session")
def server():
    with running_server() as running:
        yield running


@pytest.fixture(scope="session")
def vocabulary():
    return Vocabulary(Path(hf_hub_download(MODEL, "tokenizer.json")).read_text(encoding="utf-8"), 49152, [2])


@pytest.fixture(scope="session")
def compile_constraint(vocabulary):
    """Compiles in this process, on one engine."""
    load = cache(partial(load_engine, vocabulary=vocabulary))

    def compile_on(constraint, engine="llguidance"):
        compiler = Compiler(vocabulary, lambda name: load(name) if name == engine else "is off")
        return compiler.compile(constraint).load(load(engine))

    return compile_on
