"""Times the CUDA runner on real configurations with random weights.

    python -m benchmarks.gpu [--tiny]

--tiny takes a toy model, and with TRITON_INTERPRET=1 needs no card. It only shows that this runs.
"""

import json
import statistics
import sys
import time
from functools import partial
from typing import NamedTuple

import torch
import xgrammar
from transformers import AutoConfig, AutoModelForCausalLM
from xgrammar.contrib.hf import LogitsProcessor

from benchmarks.workloads import STRING, record
from castwell.grammars.constraint import Constraint
from castwell.grammars.vocabulary import Vocabulary
from castwell.models.protocol import Sampling
from castwell.models.runners.cuda.runner import CudaRunner
from castwell.models.runners.protocol import CacheSize, Chunk
from tests.models.synthetic import byte_level_tokenizer, compiler_for, step_loop_with


class Sizes(NamedTuple):
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int


if "--tiny" in sys.argv:
    DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    DTYPE = torch.float32
    MODELS = {"toy": Sizes(64, 64, 1, 2, 1)}
    VOCABULARY_SIZE = 300
    BATCH = 2
    STEPS = 4
    PROMPT_TOKENS = 4
    DRAFTS = (0, 3)
    REPEATS = 1
else:
    DEVICE = torch.device("cuda")
    DTYPE = torch.bfloat16
    MODELS = {"Qwen3-1.7B": Sizes(2048, 6144, 28, 16, 8), "Qwen3-8B": Sizes(4096, 12288, 36, 32, 8)}
    VOCABULARY_SIZE = 151936
    BATCH = 256
    STEPS = 64
    PROMPT_TOKENS = 128
    DRAFTS = (0, 3, 7, 15, 31, 63)
    REPEATS = 20

PAGES = 4 * BATCH
END_TOKEN = 2
WARM_UP_TOKENS = 2
FIELD_TYPES = [{**STRING, "maxLength": 24}, {"type": "boolean"}]
SCHEMA = json.dumps(record(**{f"f{index}": FIELD_TYPES[index % 2] for index in range(40)}))


def seconds(action):
    started = time.perf_counter()
    action()
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - started


def median_seconds(action):
    return statistics.median(seconds(action) for _ in range(REPEATS))


def step_seconds(runner, vocabulary, compiled, batch, pass_seconds):
    """Return the time in which every sequence gets a token: two steps, if they go in halves."""
    prompts = [[3 + row % 250] * PROMPT_TOKENS for row in range(batch)]
    requests = [(prompts[row], compiled, Sampling(seed=row), 2000) for row in range(batch)]
    parts = {"device_sampler": runner.device_sampler(), "pass_seconds": pass_seconds}
    step_loop = step_loop_with(runner, PAGES, vocabulary, requests, **parts)
    generations = list(step_loop._generations.values())

    def is_short_of(tokens, generation):
        return len(generation.guide.output.tokens) < tokens and not generation.is_finished

    def advance_to(tokens):
        while any(is_short_of(tokens, generation) for generation in generations):
            step_loop.step()

    def total_tokens():
        return sum(len(each.guide.output.tokens) for each in generations)

    advance_to(WARM_UP_TOKENS)
    before = total_tokens()
    elapsed = seconds(lambda: advance_to(WARM_UP_TOKENS + STEPS))
    return elapsed * batch / (total_tokens() - before)


def generate_seconds(model, vocabulary, batch):
    """Return the same for transformers' `generate`, with xgrammar."""
    info = xgrammar.TokenizerInfo(vocabulary.tokens, stop_token_ids=[END_TOKEN])
    grammar = xgrammar.GrammarCompiler(info).compile_json_schema(SCHEMA)
    prompts = torch.full((batch, PROMPT_TOKENS), 5, device=DEVICE)

    def generate(tokens):
        options = {"max_new_tokens": tokens, "do_sample": True, "top_k": 0, "pad_token_id": 0}
        model.generate(prompts, logits_processor=[LogitsProcessor(grammar)], **options)

    seconds(partial(generate, WARM_UP_TOKENS))
    return (seconds(partial(generate, STEPS + 1)) - seconds(partial(generate, 1))) / STEPS


def measure(name, sizes, vocabulary, compiled):
    config = AutoConfig.for_model("qwen3", vocab_size=VOCABULARY_SIZE, **sizes._asdict())
    with DEVICE:
        model = AutoModelForCausalLM.from_config(config, dtype=DTYPE).eval()
    baselines = {batch: generate_seconds(model, vocabulary, batch) for batch in (1, BATCH)}
    runner = CudaRunner(model, 4096, adapters=[])
    runner.allocate(CacheSize.of_each(PAGES))

    weight_bytes = sum(parameter.nbytes for parameter in model.parameters())
    weight_bytes -= model.model.embed_tokens.weight.nbytes
    read = median_seconds(torch.ones(weight_bytes // 4, device=DEVICE).sum)
    print(f"{name}: reading the weights once takes {read * 1e3:.2f} ms")

    passes = {}
    for draft in DRAFTS:
        chunk = Chunk([5] * (draft + 1), PROMPT_TOKENS, [0, 1, 2], [True] * (draft + 1))
        passes[draft] = median_seconds(partial(runner.run, [chunk]))
        print(f"  a pass with a draft of {draft}: {passes[draft] * 1e3:.2f} ms")

    for batch, baseline in baselines.items():
        free = step_seconds(runner, vocabulary, None, batch, passes[0])
        step = step_seconds(runner, vocabulary, compiled, batch, passes[0])
        print(
            f"  batch {batch}: a step takes {step * 1e3:.2f} ms, {step / read:.1f} times the read;"
            f" the constraint is {1 - free / step:.0%} of it;"
            f" {baseline / step:.1f} times as fast as `generate`"
        )


def main():
    tokenizer = byte_level_tokenizer(VOCABULARY_SIZE)
    vocabulary = Vocabulary(tokenizer.to_str(), VOCABULARY_SIZE, [END_TOKEN])
    for name, sizes in MODELS.items():
        compiled = compiler_for(vocabulary)(Constraint("json", SCHEMA))
        measure(name, sizes, vocabulary, compiled)


if __name__ == "__main__":
    main()
