"""Times reading and writing with random weights of real models' sizes.

    python -m benchmarks.families make qwen3.5-0.8b FOLDER   # or lfm2-1.2b, gemma-3-1b
    python -m benchmarks.families server URL                 # any OpenAI-compatible one
    python -m benchmarks.families stock FOLDER               # transformers' `generate`

Reading is a prompt of about 256 tokens that no cache has seen, and one token of answer. Writing is
48 tokens at temperature 1, which no draft can guess, after a prompt of about 8.
"""

import argparse
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx
import torch
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
LFM2_ATTENTION = (2, 5, 8, 10, 12, 14)
SIZES = {
    "qwen3.5-0.8b": {
        "model_type": "qwen3_5_text",
        "vocab_size": 248320,
        "hidden_size": 1024,
        "intermediate_size": 3584,
        "num_hidden_layers": 24,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "head_dim": 256,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 16,
    },
    "lfm2-1.2b": {
        "model_type": "lfm2",
        "vocab_size": 65536,
        "hidden_size": 2048,
        "intermediate_size": 12288,
        "num_hidden_layers": 16,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "layer_types": ["full_attention" if n in LFM2_ATTENTION else "conv" for n in range(16)],
        "conv_dim": 2048,  # vLLM reads these three
        "block_dim": 2048,
        "block_ff_dim": 12288,
    },
    "gemma-3-1b": {
        "model_type": "gemma3_text",
        "vocab_size": 262144,
        "hidden_size": 1152,
        "intermediate_size": 6912,
        "num_hidden_layers": 26,
        "num_attention_heads": 4,
        "num_key_value_heads": 1,
        "head_dim": 256,
        "sliding_window": 512,
    },
}
WORDS = "the of and to in is for on with as by at from it an be this that are was".split()
JOBS = {"reading": (256, 1), "writing": (8, 48)}  # tokens of prompt, and of answer
CLIENTS = (1, 16)
ROUNDS = {1: 3, 16: 1}


def make(name, folder):
    """The tokenizer is a real one, with made-up words to fill the vocabulary."""
    small = AutoTokenizer.from_pretrained(TOKENIZER)
    description = json.loads(small.backend_tokenizer.to_str())
    pieces = description["model"]["vocab"]
    for token in range(len(pieces), SIZES[name]["vocab_size"]):
        pieces[f"Ġw{token:x}"] = token
    PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(json.dumps(description)),
        eos_token=small.eos_token,
        pad_token=small.pad_token,
        chat_template=small.chat_template,
    ).save_pretrained(folder)

    ends = {"eos_token_id": small.eos_token_id, "pad_token_id": small.pad_token_id}
    config = AutoConfig.for_model(**SIZES[name], **ends, tie_word_embeddings=True)
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)


def prompts_of(count, tokens):
    return [" ".join(random.choices(WORDS, k=tokens)) for _ in range(count)]


def ask_server(client, model, prompts, max_tokens):
    """Return how many tokens were read and how many were written."""

    def ask(prompt):
        body = {"model": model, "prompt": prompt, "max_tokens": max_tokens, "temperature": 1}
        return client.post("/v1/completions", json=body).raise_for_status().json()["usage"]

    usages = list(ThreadPoolExecutor(len(prompts)).map(ask, prompts))
    return [sum(each[key] for each in usages) for key in ("prompt_tokens", "completion_tokens")]


def ask_stock(model, tokenizer, prompts, max_tokens):
    inputs = tokenizer(prompts, return_tensors="pt", padding=True, padding_side="left")
    output = model.generate(**inputs, max_new_tokens=max_tokens, do_sample=True, top_k=0)
    return int(inputs.attention_mask.sum()), output.numel() - inputs.input_ids.numel()


def report(ask):
    ask(prompts_of(2, 80), 4)  # to warm up
    for index, (job, (prompt_tokens, max_tokens)) in enumerate(JOBS.items()):
        for clients in CLIENTS:
            started = time.perf_counter()
            tokens = 0
            for _ in range(ROUNDS[clients]):
                tokens += ask(prompts_of(clients, prompt_tokens), max_tokens)[index]
            rate = tokens / (time.perf_counter() - started)
            print(f"{job}, {clients:2} at once: {rate:.1f} tokens a second", flush=True)


def server(url):
    client = httpx.Client(base_url=url, timeout=1200)
    model = client.get("/v1/models").raise_for_status().json()["data"][0]["id"]
    report(partial(ask_server, client, model))


def stock(folder):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    report(partial(ask_stock, model, AutoTokenizer.from_pretrained(folder)))


if __name__ == "__main__":
    commands = {command.__name__: command for command in (make, server, stock)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", choices=commands)
    parser.add_argument("arguments", nargs="+")
    options = parser.parse_args()
    commands[options.command](*options.arguments)
