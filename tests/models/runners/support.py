"""Model families, and a way to drive a runner and compare its logits with the stock model's."""

import random

import numpy as np

from castwell.models.engine.cache_manager import CacheManager
from castwell.models.engine.scheduler import Scheduler
from castwell.models.engine.sequence import Sequence
from castwell.models.loading.selection import choose_runner
from castwell.models.runners.protocol import PAGE_TOKENS, CacheSize
from tests.models.tiny import CONTEXT, VOCABULARY_SIZE, stock_logits

_SCALED_ROPE = {"factor": 8.0, "original_max_position_embeddings": 64, "rope_theta": 10000.0}
_LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3_ROPE = {"rope_parameters": _SCALED_ROPE | _LLAMA3}
YARN_ROPE = {"rope_parameters": _SCALED_ROPE | {"rope_type": "yarn"}}
WINDOW = {"sliding_window": 24}
MIXED_LAYERS = {**WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
SOFT_CAP = {"attn_logit_softcapping": 2.0, "attn_implementation": "eager"}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}


def layers(*types):
    return {"layer_types": list(types), "num_hidden_layers": len(types)}


QWEN3_5 = {
    **layers("linear_attention", "full_attention", "linear_attention"),
    "head_dim": 128,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 128,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 10000.0,
        "partial_rotary_factor": 0.25,
        "mrope_section": [6, 5, 5],
    },
}
LFM2 = {**layers("conv", "full_attention", "conv"), "block_auto_adjust_ff_dim": False}
LFM3 = {**WINDOW, **layers("conv", "sliding_attention", "full_attention"), "attention_bias": True}
GEMMA4 = {
    **WINDOW,
    **layers(*["sliding_attention", "full_attention"] * 2),
    "global_head_dim": 128,
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 48,
    "vocab_size_per_layer_input": VOCABULARY_SIZE,
    "final_logit_softcapping": 3.0,
}
LARGE_GEMMA4 = {
    **MIXED_LAYERS,
    "global_head_dim": 128,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "hidden_size_per_layer_input": 0,
}

# Each is a family, the runner that it gets on a CPU, and options for its configuration.
FAMILIES = [
    ("llama", "tuned", LLAMA3_ROPE),
    ("llama", "tuned", {"tie_word_embeddings": True, "num_attention_heads": 2, "head_dim": 128}),
    ("qwen2", "tuned", YARN_ROPE),
    ("qwen3", "tuned", {}),
    ("mistral", "tuned", {"sliding_window": None}),
    ("llama", "portable", {"head_dim": 24}),
    ("mistral", "tuned", WINDOW),
    ("qwen2", "tuned", {**MIXED_LAYERS, "use_sliding_window": True}),
    ("gemma3_text", "tuned", MIXED_LAYERS),
    ("gemma4_text", "tuned", GEMMA4),
    ("gemma4_text", "tuned", LARGE_GEMMA4),
    ("qwen3_5_text", "tuned", QWEN3_5),
    ("lfm2", "tuned", LFM2),
    ("lfm3", "tuned", LFM3),
    ("qwen3_moe", "portable", EXPERTS),
    ("gemma2", "portable", MIXED_LAYERS | SOFT_CAP),
    ("phi3", "portable", {**WINDOW, "head_dim": 32}),
    ("smollm3", "portable", {"no_rope_layers": [1, 0]}),
    ("gpt2", "portable", {}),
]

_PAGES = 7  # too few for all the sequences
_PROMPT_SIZES = [(100, 20), (70, 50), (0, 110), (100, 15), (3, 1), (64, 60)]  # shared, and own
_NEW_TOKENS = 40
_WRONG_DRAFT = [7, 7, 7]
_DRAFT_TOKENS = len(_WRONG_DRAFT)


def runner_for(model, adapters=(), threads=2):
    return choose_runner(model, CONTEXT, threads, list(range(3, 23)), list(adapters)).runner


def cache_for(runner, pages):
    """Allocate so many items of each store that the runner has, and return their bookkeeping."""
    size = CacheSize(pages, pages, pages if runner.layout.state_bytes else 0)
    runner.allocate(size)
    return CacheManager(size, runner.layout.window)


def worst_error(model, runner):
    """Drive a runner as the worker does, with shared prefixes, drafts and preemption.

    The error is in standard deviations of the model's logits.
    """
    rng = random.Random(0)
    scheduler = Scheduler(cache_for(runner, _PAGES), max_running=4, prefill_rows=48)
    texts = _add_sequences(scheduler, rng)
    expected = {sequence: stock_logits(model, text) for sequence, text in texts.items()}
    errors = []
    preemptions = 0
    while scheduler.waiting or scheduler.running:
        for copy in scheduler.admit():
            runner.copy(copy)
        waiting = len(scheduler.waiting)
        counts = scheduler.schedule()
        preemptions += len(scheduler.waiting) - waiting
        chunks = [
            _chunk(scheduler, each, count, texts[each], rng) for each, count in counts.items()
        ]
        runner.run(chunks)
        output = 0
        for (sequence, count), chunk in zip(counts.items(), chunks, strict=True):
            scheduler.cache.advance(sequence, count)
            if not chunk.needs_all_logits:
                continue
            outputs = len(chunk.needs_all_logits)
            drafted = [*chunk.tokens[count:], None]
            for number, token in enumerate(drafted, start=output):
                wanted = expected[sequence][sequence.computed - 1]
                errors.append(_error(runner, number, wanted, rng) / expected[sequence].std())
                sequence.tokens.append(texts[sequence][len(sequence.tokens)])
                if sequence.tokens == texts[sequence]:
                    scheduler.remove(sequence)
                    break
                if sequence.tokens[-1] != token:
                    break
                sequence.computed += 1
            output += outputs
    assert preemptions
    assert any(sequence.cached_tokens % PAGE_TOKENS for sequence in texts)
    assert scheduler.cache.pages_in_use == 0
    return np.max(errors)


def _add_sequences(scheduler, rng):
    """Return the whole text that each will come to."""
    prefix = rng.choices(range(VOCABULARY_SIZE), k=100)
    texts = {}
    for shared, own in _PROMPT_SIZES:
        text = prefix[:shared] + rng.choices(range(VOCABULARY_SIZE), k=own + _NEW_TOKENS)
        sequence = Sequence(text[: shared + own])
        scheduler.waiting.append(sequence)
        texts[sequence] = text
    return texts


def _chunk(scheduler, sequence, count, text, rng):
    if count < sequence.pending:
        return sequence.chunk(count, [], [])
    draft = []
    if scheduler.cache.grow_for_draft(sequence, _DRAFT_TOKENS):
        right = text[len(sequence.tokens) :][: rng.randrange(_DRAFT_TOKENS + 1)]
        draft = (right + _WRONG_DRAFT)[:_DRAFT_TOKENS]
    needs_all_logits = [rng.random() < 0.5 for _ in range(len(draft) + 1)]
    return sequence.chunk(count, draft, needs_all_logits)


def _error(runner, output, expected, rng):
    tokens = rng.choice([None, np.array([0, 17, VOCABULARY_SIZE - 1])])
    if tokens is not None:
        expected = expected[tokens]
    return np.abs(runner.logits(output, tokens) - expected).max()
