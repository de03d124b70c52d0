"""Turns a request's prompt or messages into tokens."""

import inspect
import re
import secrets
from collections.abc import Iterable
from typing import Any

import msgspec
from jinja2 import TemplateError
from tokenizers import Tokenizer

from castwell.models.chat.template import spoken_specials, template_habits
from castwell.models.errors import RequestError
from castwell.models.protocol import Generate

_PLAIN_TEMPLATE = (
    "{% for m in messages %}{{ m.role | capitalize }}: {{ m.content }}\n\n{% endfor %}Assistant:"
)
_MOST_CHARACTERS_PER_TOKEN = 32


def _any_of(names: Iterable[str]) -> re.Pattern[str]:
    return re.compile(
        f"({'|'.join(map(re.escape, sorted(names, key=len, reverse=True))) or '(?!)'})"
    )


def _encode(encoder: Tokenizer, text: str, add_special_tokens: bool) -> list[int]:
    """Unlike `encode`, this lets go of the GIL, so a long prompt does not stop the step loop."""
    return list(encoder.encode_batch_fast([text], add_special_tokens=add_special_tokens)[0].ids)


def _without_system_role(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Make system messages the user's, each joined to a message of the user's beside it."""
    merged: list[dict[str, Any]] = []
    for message in messages:
        if message["role"] not in ("system", "user"):
            merged.append(message)
        elif merged and merged[-1]["role"] == "user":
            merged[-1]["content"] += "\n\n" + message["content"]
        else:
            merged.append(message | {"role": "user"})
    return merged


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
        self.habits = template_habits(tokenizer)
        self.spoken = spoken_specials(tokenizer, self.habits)
        self._special_names = _any_of(self._special)
        self._unspoken_names = _any_of(
            name for name, number in self._special.items() if number not in self.spoken
        )
        self._reserved_options = {
            "self",
            "messages",
            "conversations",
            *inspect.signature(tokenizer.apply_chat_template).parameters,
        } - {"tools", "documents"}
        self._marker = secrets.token_hex(16)

    def tokens(self, request: Generate) -> list[int]:
        text = self._text(request)
        tokens = (
            _encode(self._encoder, text, True)
            if isinstance(request.prompt, str)
            else self._chat_tokens(text)
        )
        if not tokens:
            raise RequestError("invalid_request", "the prompt is empty", "prompt")
        if len(tokens) + (1 if request.up_to_context else request.max_tokens or 1) > self.context:
            raise self._too_long(f"{len(tokens):,} tokens", request)
        return tokens

    def may_fit(self, size: int) -> bool:
        """Whether a text of so many bytes is worth tokenising, which takes far more memory than the text does."""
        return size <= self.context * _MOST_CHARACTERS_PER_TOKEN

    def literal_tokens(self, text: str) -> list[int]:
        return _encode(self._literal_encoder, text, False)

    def _too_long(self, size: str, request: Generate) -> RequestError:
        asked = f" and `max_tokens` is {request.max_tokens:,}" if request.max_tokens else ""
        message = (
            f"the prompt has {size}{asked}, but the model's context holds {self.context:,} tokens"
        )
        return RequestError("context_length_exceeded", message, "prompt")

    def reasoning_opening(self, request: Generate) -> str | None:
        text = self._text(request).rstrip()
        if text.endswith("<think>"):
            return ""
        return (
            "<think>\n" if self.habits.opens_reasoning and not text.endswith("</think>") else None
        )

    def _text(self, request: Generate) -> str:
        """The name of a special token inside a message is broken up, so that it stays text and cannot forge a turn."""

        def broken_up(value: Any, names: re.Pattern[str] = self._special_names) -> Any:
            if isinstance(value, dict):
                return {broken_up(key): broken_up(inner) for key, inner in value.items()}
            if isinstance(value, str):
                return names.sub(lambda name: self._marker.join(name[0]), value)
            return list(map(broken_up, value)) if isinstance(value, list) else value

        prompt = request.prompt
        size = len(msgspec.json.encode([prompt, request.template_options]))
        if not self.may_fit(size):
            raise self._too_long(f"{size:,} bytes", request)
        if isinstance(prompt, str):
            return prompt
        # These would be taken as arguments, and one of them is a template to run.
        if reserved := self._reserved_options.intersection(request.template_options):
            raise RequestError(
                "invalid_request",
                f"`{min(reserved)}` is not a template variable",
                "chat_template_kwargs",
            )
        try:
            text = self._tokenizer.apply_chat_template(
                broken_up(
                    _without_system_role(prompt) if self.habits.lacks_system_role else prompt
                ),
                chat_template=self._template,
                tokenize=False,
                add_generation_prompt=True,
                **broken_up(request.template_options),
            )
        except (TemplateError, TypeError, ValueError, RecursionError) as error:
            raise RequestError(
                "invalid_request", f"the chat template refused: {error}", "messages"
            ) from None
        return f"{text}{broken_up(request.prefill, self._unspoken_names)}"

    def _chat_tokens(self, text: str) -> list[int]:
        if self._marker not in text:
            return _encode(self._encoder, text, self._template is not None)
        tokens = []
        for index, piece in enumerate(self._special_names.split(text)):
            tokens += (
                [self._special[piece]]
                if index % 2
                else self.literal_tokens(piece.replace(self._marker, ""))
            )
        return tokens
