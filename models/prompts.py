"""Turns a request's prompt or messages into tokens."""

import re
import secrets
from typing import Any

import msgspec
from jinja2 import TemplateError
from tokenizers import Tokenizer

from models.errors import RequestError
from models.messages import Generate

_PLAIN_TEMPLATE = "{% for m in messages %}{{ m.role | capitalize }}: {{ m.content }}\n\n{% endfor %}Assistant:"
_MOST_CHARACTERS_PER_TOKEN = 32


class Prompter:
    def __init__(self, tokenizer: Any, context: int) -> None:
        self._tokenizer, self.context = tokenizer, context
        self._template = None if tokenizer.chat_template else _PLAIN_TEMPLATE
        self._encoder = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self._encoder.no_truncation()
        self._encoder.no_padding()
        self._literal_encoder = Tokenizer.from_str(self._encoder.to_str())
        self._literal_encoder.encode_special_tokens = True
        added = self._encoder.get_added_tokens_decoder()
        self._special = {token.content: number for number, token in added.items() if token.special}
        names = "|".join(map(re.escape, sorted(self._special, key=len, reverse=True))) or "(?!)"
        self._special_names = re.compile(f"({names})")
        self._marker = secrets.token_hex(16)

    def tokens(self, request: Generate) -> list[int]:
        prompt = request.prompt
        size = len(prompt) if isinstance(prompt, str) else sum(len(message["content"]) for message in prompt)
        if size > self.context * _MOST_CHARACTERS_PER_TOKEN:
            raise self._too_long(f"{size:,} characters", request)
        if isinstance(prompt, str):
            tokens: list[int] = self._encoder.encode(prompt).ids
        elif request.describe_schema and request.constraint and request.constraint.kind == "json":
            tokens = self._chat(_with_schema(prompt, request.constraint.source))
        else:
            tokens = self._chat(prompt)
        if not tokens:
            raise RequestError("invalid_request", "the prompt is empty", "prompt")
        if len(tokens) + (request.max_tokens or 1) > self.context:
            raise self._too_long(f"{len(tokens):,} tokens", request)
        return tokens

    def _too_long(self, size: str, request: Generate) -> RequestError:
        asked = f" and `max_tokens` is {request.max_tokens:,}" if request.max_tokens else ""
        message = f"the prompt has {size}{asked}, but the model's context holds {self.context:,} tokens"
        return RequestError("context_length_exceeded", message, "prompt")

    def _chat(self, messages: list[dict[str, str]]) -> list[int]:
        """The name of a special token inside a message stays text, so it cannot forge a turn."""

        def broken_up(text: str) -> str:
            return self._special_names.sub(lambda name: self._marker.join(name[0]), text)

        safe = [{key: broken_up(value) for key, value in message.items()} for message in messages]
        try:
            text = self._tokenizer.apply_chat_template(
                safe, chat_template=self._template, tokenize=False, add_generation_prompt=True
            )
        except TemplateError as error:
            raise RequestError("invalid_request", f"the chat template refused: {error}", "messages") from None
        if self._marker not in text:
            return list(self._encoder.encode(text, add_special_tokens=self._template is not None).ids)
        tokens = []
        for index, piece in enumerate(self._special_names.split(text)):
            if index % 2:
                tokens.append(self._special[piece])
            else:
                tokens += self._literal_encoder.encode(piece.replace(self._marker, ""), add_special_tokens=False).ids
        return tokens


def _with_schema(messages: list[dict[str, str]], schema: str) -> list[dict[str, str]]:
    """The schema goes ahead of the text that varies, so that requests share it in the cache."""
    try:
        schema = msgspec.json.format(schema, indent=0)
    except (msgspec.DecodeError, RecursionError):  # compiling will say what is wrong with it
        return messages
    first, *others = messages
    instruction = f"Answer in JSON that matches this schema:\n{schema}"
    parts = (first["content"], instruction) if first["role"] == "system" else (instruction, first["content"])
    return [{**first, "content": "\n\n".join(parts)}, *others]
