"""Records from scans: a server against transformers' `generate`, back to back.

    python -m benchmarks.scans FOLDER SCHEMA [--model M] [--dtype D] [--scans N] [--max-tokens N]

Both get each image with the same question, and write greedily with no constraint, so their texts
should be equal in float32. `generate` takes one scan at a time, and the server all at once. Then
the server makes conforming records of the same scans with `/extract`, from cold caches. Neither
side's loading is timed.
"""

import argparse
import asyncio
import json
import time
from pathlib import Path

import httpx
import torch
from PIL import Image, ImageOps
from transformers import AutoModelForImageTextToText, AutoProcessor

from castwell.app.client.query import document_field
from castwell.app.core.outline import outline
from tests.support import running_server

SUFFIXES = {".jpg", ".jpeg", ".png", ".webp"}
OUTLINE_CHARACTERS = 4000


def with_generate(options, files, question):
    """Return the texts, and the seconds that they took."""
    processor = AutoProcessor.from_pretrained(options.model)
    model = AutoModelForImageTextToText.from_pretrained(
        options.model, dtype=getattr(torch, options.dtype), device_map="auto"
    )
    content = [{"type": "image"}, {"type": "text", "text": question}]
    messages = [{"role": "user", "content": content}]
    prompt = processor.apply_chat_template(messages, add_generation_prompt=True)
    texts = []
    started = time.perf_counter()
    for file in files:
        image = ImageOps.exif_transpose(Image.open(file)).convert("RGB")
        inputs = processor(images=[image], text=[prompt], return_tensors="pt").to(model.device)
        tokens = model.generate(**inputs, do_sample=False, max_new_tokens=options.max_tokens)
        written = tokens[0, inputs["input_ids"].shape[1] :]
        texts.append(processor.decode(written, skip_special_tokens=True))
    return texts, time.perf_counter() - started


async def post_all(url, path, bodies):
    """Return the replies, and the seconds that they took."""
    async with httpx.AsyncClient(base_url=url, timeout=None) as client:  # noqa: S113
        started = time.perf_counter()
        replies = await asyncio.gather(*(client.post(path, json=body) for body in bodies))
    return [reply.raise_for_status().json() for reply in replies], time.perf_counter() - started


def chat_body(url, question):
    image = {"type": "image_url", "image_url": {"url": url}}
    return {"messages": [{"role": "user", "content": [image, {"type": "text", "text": question}]}]}


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("schema", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--scans", type=int, default=8)
    parser.add_argument("--max-tokens", type=int, default=128)
    return parser.parse_args()


def main():
    options = parse_options()
    files = sorted(file for file in options.folder.iterdir() if file.suffix.lower() in SUFFIXES)
    files = files[: options.scans]
    schema = options.schema.read_text(encoding="utf-8")
    question = outline(schema, OUTLINE_CHARACTERS)
    expected, stock_seconds = with_generate(options, files, question)

    urls = [document_field(file)["file"] for file in files]
    common = {"temperature": 0, "max_tokens": options.max_tokens}
    chats = [chat_body(url, question) | common for url in urls]
    # Another salt finds neither embeddings nor prefixes cached.
    extracting = common | {"schema": schema, "on_length": "close", "cache_salt": "cold"}
    extractions = [extracting | {"file": url} for url in urls]
    flags = ["--model", options.model, "--dtype", options.dtype, "--request-timeout", 3600]
    with running_server(*flags) as server:
        answers, chat_seconds = asyncio.run(post_all(server.url, "/v1/chat/completions", chats))
        records, extract_seconds = asyncio.run(post_all(server.url, "/extract", extractions))

    equal = 0
    for file, text, answer, record in zip(files, expected, answers, records, strict=True):
        found = answer["choices"][0]["message"]["content"]
        print(f"{file.name}: {record['text']}")
        if found.strip() == text.strip():
            equal += 1
        else:
            print(f"  generate wrote {text!r}\n  the server wrote {found!r}")
    figures = {
        "scans": len(files),
        "equal_texts": equal,
        "generate_seconds": round(stock_seconds, 1),
        "chat_seconds": round(chat_seconds, 1),
        "extract_seconds": round(extract_seconds, 1),
        "chat_speedup": round(stock_seconds / chat_seconds, 2),
        "extract_speedup": round(stock_seconds / extract_seconds, 2),
    }
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
