"""Times the CUDA runner at real models' sizes, with random weights.

    python -m benchmarks.gpu [MODEL ...] [--int8] [--no-baseline] [--tiny]

--help lists the models. The baseline is transformers' `generate`, which takes most of the time.
--tiny takes a toy model, and with TRITON_INTERPRET=1 needs no card. It only shows that this runs.
"""

import argparse
import json
import statistics
import sys
import time
from functools import partial

import torch
import xgrammar
from transformers import AutoConfig, AutoModelForCausalLM
from xgrammar.contrib.hf import LogitsProcessor

from benchmarks import families
from benchmarks.workloads import STRING, record
from castwell.grammars.constraint import Constraint
from castwell.grammars.vocabulary import Vocabulary
from castwell.models.loading.checkpoint import quantize
from castwell.models.loading.probe import Probe
from castwell.models.protocol import Sampling
from castwell.models.runners.cuda.runner import CudaRunner
from castwell.models.runners.protocol import MAX_OUTPUTS_WITH_STATE, CacheSize, Chunk, pages_for
from tests.models.synthetic import byte_level_tokenizer, compiler_for, step_loop_with


def qwen3(hidden, intermediate, layers, heads, kv_heads):
    return {
        "model_type": "qwen3",
        "vocab_size": 151936,
        "hidden_size": hidden,
        "intermediate_size": intermediate,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": 128,
    }


SIZES = families.SIZES | {
    "qwen3-1.7b": qwen3(2048, 6144, 28, 16, 8),
    "qwen3-8b": qwen3(4096, 12288, 36, 32, 8),
    # A quarter of Qwen3-30B-A3B's layers. The configuration's own experts are that model's.
    "qwen3-moe": qwen3(2048, 6144, 12, 32, 4) | {"model_type": "qwen3_moe"},
    "gemma-4-e2b": {
        "model_type": "gemma4_text",
        "vocab_size": 262144,
        "hidden_size": 1536,
        "intermediate_size": 6144,
        "num_hidden_layers": 35,
        "num_key_value_heads": 1,
        "layer_types": (["sliding_attention"] * 4 + ["full_attention"]) * 7,
        "num_kv_shared_layers": 20,
        "use_double_wide_mlp": True,
        "final_logit_softcapping": 30.0,
    },
}
USUAL_MODELS = ["qwen3-1.7b", "qwen3-8b", "qwen3.5-0.8b", "gemma-4-e2b"]

IS_TINY = "--tiny" in sys.argv
if IS_TINY:
    DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    DTYPE = torch.float32
    SIZES = {"toy": qwen3(64, 64, 1, 2, 1) | {"vocab_size": 300}}
    USUAL_MODELS = ["toy"]
    BATCH = 2
    STEPS = 4
    PROMPT_TOKENS = 4
    LONG_PROMPT_TOKENS = 8
    DRAFTS = (0, 3)
    REPEATS = 1
else:
    DEVICE = torch.device("cuda")
    DTYPE = torch.bfloat16
    BATCH = 256
    STEPS = 64
    PROMPT_TOKENS = 128
    LONG_PROMPT_TOKENS = 2048
    DRAFTS = (0, 3, 7, 15, 31, 63)
    REPEATS = 20

CONTEXT = 4096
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


def read_seconds(model):
    """Return the time to read the weights once: every expert's, and no table of embeddings."""
    layers = [module for module in model.modules() if not isinstance(module, torch.nn.Embedding)]
    weights = [weight for layer in layers for weight in layer.parameters(recurse=False)]
    size = sum(getattr(weight, "qdata", weight).nbytes for weight in weights)
    return median_seconds(torch.ones(size // 4, device=DEVICE).sum)


def time_passes(runner):
    """Return the time of a pass with one row."""
    pages = list(range(pages_for(LONG_PROMPT_TOKENS + 1)))
    runner.allocate(CacheSize.of_each(len(pages)))

    def time_pass(what, rows, position, outputs):
        chunk = Chunk([5] * rows, position, pages, [True] * outputs)
        taken = median_seconds(partial(runner.run, [chunk]))
        print(f"  a pass with {what}: {taken * 1e3:.2f} ms")
        return taken

    time_pass(f"a prompt of {LONG_PROMPT_TOKENS}", LONG_PROMPT_TOKENS, 0, outputs=1)
    time_pass("one row after it", 1, LONG_PROMPT_TOKENS, outputs=1)
    drafts = [
        each for each in DRAFTS if each < MAX_OUTPUTS_WITH_STATE or not runner.layout.state_bytes
    ]
    times = [time_pass(f"a draft of {each}", each + 1, PROMPT_TOKENS, each + 1) for each in drafts]
    return times[0]


def measure(name, arguments):
    size = SIZES[name]["vocab_size"]
    vocabulary = Vocabulary(byte_level_tokenizer(size).to_str(), size, [END_TOKEN])
    compiled = compiler_for(vocabulary)(Constraint("json", SCHEMA))
    config = AutoConfig.for_model(**SIZES[name], eos_token_id=END_TOKEN)
    with DEVICE:
        model = AutoModelForCausalLM.from_config(config, dtype=DTYPE).eval()
    baselines = {}
    if arguments.baseline:
        baselines = {batch: generate_seconds(model, vocabulary, batch) for batch in (1, BATCH)}
    if arguments.int8:
        quantize(model)
    read = read_seconds(model)
    print(f"{name}: reading the weights once takes {read * 1e3:.2f} ms")

    runner = CudaRunner(model, CONTEXT, adapters=[])
    if not IS_TINY:
        fault = Probe(model, CONTEXT, list(range(3, 23)), []).fault_of(runner)
        print(f"  the check at start finds a fault on {fault or 'no path'}")
    pass_seconds = time_passes(runner)
    print(f"  the runner is {runner.name}")
    for batch in 1, BATCH:
        free = step_seconds(runner, vocabulary, None, batch, pass_seconds)
        step = step_seconds(runner, vocabulary, compiled, batch, pass_seconds)
        print(
            f"  batch {batch}: a step takes {step * 1e3:.2f} ms, {step / read:.1f} times the read;"
            f" the constraint is {1 - free / step:.0%} of it"
        )
        if baselines:
            print(f"    {baselines[batch] / step:.1f} times as fast as `generate`")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", choices=SIZES)
    parser.add_argument("--int8", action="store_true")
    parser.add_argument("--no-baseline", action="store_false", dest="baseline")
    parser.add_argument("--tiny", action="store_true")
    arguments = parser.parse_args()
    for name in arguments.models or USUAL_MODELS:
        measure(name, arguments)


if __name__ == "__main__":
    main()
