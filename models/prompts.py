"""Turns a request's prompt or messages into tokens."""

import inspect
import re
import secrets
from typing import Any

import msgspec
from jinja2 import TemplateError
from tokenizers import Tokenizer

from models.errors import RequestError
from models.messages import Generate, TemplateHabits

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
        self._reserved_options = {
            "self",
            "messages",
            "conversations",
            *inspect.signature(tokenizer.apply_chat_template).parameters,
        } - {"tools", "documents"}
        self._marker = secrets.token_hex(16)

    def tokens(self, request: Generate) -> list[int]:
        prompt = request.prompt
        size = len(msgspec.json.encode([prompt, request.template_options]))
        if size > self.context * _MOST_CHARACTERS_PER_TOKEN:
            raise self._too_long(f"{size:,} bytes", request)
        tokens = self._encoder.encode(prompt).ids if isinstance(prompt, str) else self._chat(request)
        if not tokens:
            raise RequestError("invalid_request", "the prompt is empty", "prompt")
        if len(tokens) + (1 if request.up_to_context else request.max_tokens or 1) > self.context:
            raise self._too_long(f"{len(tokens):,} tokens", request)
        return list(tokens)

    def literal_tokens(self, text: str) -> list[int]:
        return list(self._literal_encoder.encode(text, add_special_tokens=False).ids)

    def _too_long(self, size: str, request: Generate) -> RequestError:
        asked = f" and `max_tokens` is {request.max_tokens:,}" if request.max_tokens else ""
        message = f"the prompt has {size}{asked}, but the model's context holds {self.context:,} tokens"
        return RequestError("context_length_exceeded", message, "prompt")

    def _chat(self, request: Generate) -> list[int]:
        """The name of a special token inside a message stays text, so it cannot forge a turn."""

        def broken_up(value: Any) -> Any:
            if isinstance(value, dict):
                return {broken_up(key): broken_up(inner) for key, inner in value.items()}
            if isinstance(value, str):
                return self._special_names.sub(lambda name: self._marker.join(name[0]), value)
            return list(map(broken_up, value)) if isinstance(value, list) else value

        # These would be taken as arguments, and one of them is a template to run.
        if reserved := self._reserved_options.intersection(request.template_options):
            raise RequestError(
                "invalid_request", f"`{min(reserved)}` is not a template variable", "chat_template_kwargs"
            )
        try:
            text = self._tokenizer.apply_chat_template(
                broken_up(request.prompt),
                chat_template=self._template,
                tokenize=False,
                add_generation_prompt=True,
                **broken_up(request.template_options),
            )
        except (TemplateError, TypeError, ValueError, RecursionError) as error:
            raise RequestError("invalid_request", f"the chat template refused: {error}", "messages") from None
        text += broken_up(request.prefill)
        if self._marker not in text:
            return list(self._encoder.encode(text, add_special_tokens=self._template is not None).ids)
        tokens = []
        for index, piece in enumerate(self._special_names.split(text)):
            tokens += [self._special[piece]] if index % 2 else self.literal_tokens(piece.replace(self._marker, ""))
        return tokens


def template_habits(tokenizer: Any) -> TemplateHabits:
    """Render a made-up conversation, and see what the template makes of it."""
    question = [{"role": "user", "content": "?"}]
    call = {"type": "function", "id": "call00001", "function": {"name": "probe", "arguments": {"a": 1}}}
    tools = [{"type": "function", "function": {"name": "probe", "description": "", "parameters": {}}}]

    def rendered(messages: list[Any], **options: Any) -> str:
        try:
            return str(tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True, **options))
        except (TemplateError, TypeError, ValueError):
            return ""

    called = rendered([*question, {"role": "assistant", "content": "", "tool_calls": [call]}], tools=tools)
    is_hermes, is_llama = '<tool_call>\n{"name": "probe"' in called, '{"name": "probe", "parameters": {"a"' in called
    prompt = rendered(question)
    opens = prompt.rstrip().endswith("<think>")
    can_disable = "</think>" not in prompt and "</think>" in rendered(question, enable_thinking=False)
    return TemplateHabits(
        tool_format="hermes" if is_hermes else "llama" if is_llama else None,
        reasons="unless disabled" if can_disable else "always" if opens else None,
        opens_reasoning=opens,
    )
