"""Made-up tokenizers, and the worker's parts put together in this process."""

import itertools
from functools import cache, partial

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

from castwell.grammars.compile.compiler import Compiler
from castwell.grammars.decoding.guide import Guide
from castwell.grammars.engines import load_engine
from castwell.models.chat.prompt import TokenizedPrompt
from castwell.models.engine.generation import Generation
from castwell.models.engine.scheduler import Scheduler
from castwell.models.engine.step_loop import StepLoop
from castwell.models.protocol import Sampling
from castwell.models.sampling.sampler import Sampler
from tests.models.runners.support import cache_for

SPECIAL = ["<unk>", "<s>", "</s>"]


def byte_level_tokenizer(size):
    """Every byte, some JSON, and then made-up words."""
    letters = "etaoinshrdlucmfwypvbgk"
    words = (
        "".join(word) for length in (2, 3, 4) for word in itertools.product(letters, repeat=length)
    )
    of_json = ['{"', '":', '",', '"}', 'Ġ"', "true", "null"]
    pieces = [*SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet()), *of_json]
    pieces = list(dict.fromkeys(itertools.chain(pieces, itertools.islice(words, size))))[:size]
    tokenizer = Tokenizer(models.BPE({piece: token for token, piece in enumerate(pieces)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL)
    return tokenizer


def sentencepiece_tokenizer():
    """Laid out as Llama 2's is."""
    pieces = [*SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256)), *'▁ab{}":', "▁a", "▁{", "ab"]
    merges = [("▁", "a"), ("▁", "{"), ("a", "b")]
    tokenizer = Tokenizer(
        models.BPE({piece: token for token, piece in enumerate(pieces)}, merges, byte_fallback=True)
    )
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    steps = [
        decoders.Replace("▁", " "),
        decoders.ByteFallback(),
        decoders.Fuse(),
        decoders.Strip(" ", 1, 0),
    ]
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.add_special_tokens(SPECIAL)
    return tokenizer


def compiler_for(vocabulary):
    """Return a function that compiles in this process, on one engine."""
    load = cache(partial(load_engine, vocabulary=vocabulary))

    def compile_on(constraint, engine="llguidance"):
        blueprint = Compiler(vocabulary, load).compile(constraint, only_engine=engine)
        return blueprint.load(load(blueprint.engine))

    return compile_on


def step_loop_with(runner, pages, vocabulary, requests, drafter=None, **parts):
    """Each request is a prompt's tokens, a compiled constraint or None, a Sampling and a budget."""
    step_loop = StepLoop(
        runner, Scheduler(cache_for(runner, pages), len(requests), 2048), drafter, **parts
    )
    for number, (prompt, compiled, sampling, budget) in enumerate(requests):
        data = b"".join(vocabulary.tokens[token] for token in prompt)
        generation = Generation(
            tokens=list(prompt),
            id=str(number),
            prompt=TokenizedPrompt(list(prompt), data),
            guide=Guide(compiled, vocabulary, budget, closing=True),
            sampler=Sampler(sampling, Sampling(), prompt, vocabulary.size),
        )
        step_loop.add(generation)
    return step_loop


def texts_from(step_loop):
    done = []
    while not step_loop.is_idle:
        done += step_loop.step()
    assert all(event.usage for event in done), done
    return [event.text for event in sorted(done, key=lambda event: int(event.id))]
