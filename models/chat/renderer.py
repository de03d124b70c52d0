"""Turns a prompt into tokens."""

import inspect
import re
import secrets
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from jinja2 import TemplateError
from tokenizers import Tokenizer

from castwell.grammars.vocabulary import Vocabulary
from castwell.models.chat.prompt import (
    SPECIAL_TOKEN_BYTE,
    BegunAnswer,
    ChatPrompt,
    Message,
    Prompt,
    TextPrompt,
    TokenizedPrompt,
    TokenPrompt,
    without_images,
)
from castwell.models.chat.template import find_answer_gap, find_chat_format, written_special_tokens
from castwell.models.errors import RequestError

_PLAIN_TEMPLATE = (
    "{% for m in messages %}{{ m.role | capitalize }}: {{ m.content }}\n\n{% endfor %}Assistant:"
)
_MAX_BYTES_PER_TOKEN = 32
# Clients match these words: LiteLLM and Anthropic's the first, and LangChain the last.
_TOO_LONG = "the prompt is too long, and exceeds the context window"
_PROBE = "Something said"


class Renderer:
    """The name of a special token inside a message stays text, so that it cannot forge a message.

    Before the template runs, such names are broken up with a secret marker. The special tokens
    that are then found are the template's own, and the text between them is tokenised literally.
    """

    def __init__(self, tokenizer: Any, max_model_len: int, image_names: Sequence[str] = ()) -> None:
        """`image_names` are tokens that only images may have. A template writes the first."""
        self._placeholder = image_names[0] if image_names else None
        self._tokenizer = tokenizer
        self.max_model_len = max_model_len
        self.chat_format = find_chat_format(tokenizer)
        self.written_special_tokens = written_special_tokens(tokenizer, self.chat_format)
        self._fallback_template = None if tokenizer.chat_template else _PLAIN_TEMPLATE
        self._marker = secrets.token_hex(16)

        self._encoder = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self._encoder.no_truncation()
        self._encoder.no_padding()
        self._encoder.add_special_tokens(list(image_names))
        self._literal_encoder = Tokenizer.from_str(self._encoder.to_str())
        self._literal_encoder.encode_special_tokens = True

        added = self._encoder.get_added_tokens_decoder()
        self._special = {token.content: number for number, token in added.items() if token.special}
        self._special_names = _any_of(self._special)
        self._unwritten_names = _any_of(
            name
            for name, number in self._special.items()
            if number not in self.written_special_tokens
        )

        # As options these would be taken for arguments, and one of them is a template to run.
        arguments = inspect.signature(tokenizer.apply_chat_template).parameters
        reserved = {"self", "messages", "conversations", *arguments}
        self._reserved_options = reserved - {"tools", "documents"}

        # Some vision models' templates show only content that is a list of parts.
        probe = [{"role": "user", "content": _PROBE}]
        self._needs_parts = bool(image_names) and _PROBE not in self._apply_template(probe, {})
        self._answer_gap = find_answer_gap(tokenizer) if tokenizer.chat_template else " "

    def tokens(
        self, prompt: Prompt, prefill: str = "", image_texts: Sequence[str] = ()
    ) -> list[int]:
        """`prefill` is the answer so far, which only a chat has.

        `image_texts` replace the placeholders of the first images.
        """
        self.refuse_if_huge(prompt, prefill)
        if isinstance(prompt, TextPrompt):
            return _encode(self._encoder, prompt.document, prompt.add_special_tokens)
        if isinstance(prompt, TokenPrompt):
            return prompt.tokens
        text = self._render(prompt, image_texts)
        if prompt.begun:
            text += self._begun_answer(prompt.begun, text)
        if prompt.begun_text and not prefill:  # the next token has the space
            text = text.removesuffix(" ")
        return self._chat_tokens(text + self._broken_up(prefill, self._unwritten_names))

    def _begun_answer(self, begun: BegunAnswer, rendered_prompt: str) -> str:
        """Unlike a template's rendering of a last message, this is what the model would write."""
        reasoning = self.chat_format.reasoning
        text: str = self._broken_up(begun.text, self._special_names)
        opening = None
        if self.chat_format.may_reason:
            opening = self.chat_format.reasoning_opening(rendered_prompt)
        if opening is None and not (begun.thought or begun.is_thinking):
            return text if text.startswith(" ") else self._answer_gap + text
        if opening is None:
            opening = reasoning.opening
        thought: str = opening + self._broken_up(begun.thought, self._special_names)
        return thought if begun.is_thinking else reasoning.closed(thought) + text

    def tokenize(
        self, prompt: Prompt, prefill: str, vocabulary: Vocabulary, image_texts: Sequence[str] = ()
    ) -> TokenizedPrompt:
        tokens = self.tokens(prompt, prefill, image_texts)
        if not tokens:
            raise RequestError("invalid_request", "the prompt is empty", "prompt")
        pieces = [vocabulary.tokens[token] or SPECIAL_TOKEN_BYTE for token in tokens]
        data = b"".join(pieces)
        offsets = _document_offsets(prompt, prefill, data)
        return TokenizedPrompt(tokens, data, offsets, _count_within(pieces, prefill))

    def literal_tokens(self, text: str, add_special_tokens: bool = False) -> list[int]:
        return _encode(self._literal_encoder, text, add_special_tokens)

    def token_names(self, tokens: list[int]) -> list[str]:
        """A model may have more ids than its tokenizer uses."""
        return [self._encoder.id_to_token(token) or "" for token in tokens]

    def decode(self, tokens: list[int]) -> str:
        (text,) = self._encoder.decode_batch([tokens], skip_special_tokens=False)
        return str(text)

    def token_starts(self, text: str) -> list[int]:
        """Return the character at which each token of a text begins."""
        (encoding,) = self._literal_encoder.encode_batch([text], add_special_tokens=False)
        return [start for start, _ in encoding.offsets]

    def may_fit(self, size: int) -> bool:
        """Whether so many bytes are worth tokenising, which takes far more memory than they do."""
        return size <= self.max_model_len * _MAX_BYTES_PER_TOKEN

    def too_long(self, size: str) -> RequestError:
        holds = f"the model's context holds {self.max_model_len:,} tokens"
        message = f"{_TOO_LONG}: it has {size}, but {holds}"
        return RequestError("context_length_exceeded", message, "prompt")

    def reasoning_opening(self, prompt: ChatPrompt) -> str | None:
        """Return the prefill that begins the model's reasoning, or None if there will be none."""
        if prompt.begun:
            return "" if prompt.begun.is_thinking else None
        self.refuse_if_huge(prompt)
        return self.chat_format.reasoning_opening(self._render(prompt))

    def refuse_if_huge(self, prompt: Prompt, prefill: str = "") -> None:
        if isinstance(prompt, ChatPrompt):
            messages = list(map(without_images, prompt.messages))
            prompt = msgspec.structs.replace(prompt, messages=messages)
        size = len(msgspec.json.encode(prompt)) + len(prefill.encode())
        if not self.may_fit(size):
            raise self.too_long(f"{size:,} bytes")

    def _render(self, prompt: ChatPrompt, image_texts: Sequence[str] = ()) -> str:
        reserved = self._reserved_options.intersection(prompt.template_options)
        if reserved:
            message = f"`{min(reserved)}` is not a template variable"
            raise RequestError("invalid_request", message, "chat_template_kwargs")
        messages = self.chat_format.for_template(prompt.conversation())
        shown = list(map(self._shown, messages))
        text = self._apply_template(shown, prompt.template_options, prompt.add_generation_prompt)
        image_count = len(prompt.images())
        if not image_count:
            return text
        if self._placeholder is None:
            raise RequestError("invalid_request", "the model takes no images", "messages")
        pieces = text.split(self._placeholder)
        if len(pieces) != image_count + 1:
            message = "the chat template does not show each image; put them in the user's messages"
            raise RequestError("invalid_request", message, "messages")
        fillers = [*image_texts, *[self._placeholder] * (image_count - len(image_texts)), ""]
        return "".join(piece + filler for piece, filler in zip(pieces, fillers, strict=True))

    def _shown(self, message: Message) -> Message:
        if "images" not in message and not self._needs_parts:
            return message
        return without_images(message) | {"content": _parts_of(message)}

    def _apply_template(
        self, messages: list[Message], options: dict[str, Any], add_generation_prompt: bool = True
    ) -> str:
        try:
            text: str = self._tokenizer.apply_chat_template(
                self.chat_format.with_calls_shown(self._broken_up(messages, self._special_names)),
                chat_template=self._fallback_template,
                tokenize=False,
                add_generation_prompt=add_generation_prompt,
                **self._broken_up(options, self._special_names),
            )
        except (TemplateError, TypeError, ValueError, RecursionError) as error:
            message = f"the chat template refused: {error}"
            raise RequestError("invalid_request", message, "messages") from None
        return text

    def _broken_up(self, value: Any, names: re.Pattern[str]) -> Any:
        if isinstance(value, str):
            return names.sub(lambda name: self._marker.join(name[0]), value)
        if isinstance(value, list):
            return [self._broken_up(item, names) for item in value]
        if isinstance(value, dict):
            return {
                self._broken_up(key, names): self._broken_up(item, names)
                for key, item in value.items()
            }
        return value

    def _chat_tokens(self, text: str) -> list[int]:
        if self._marker not in text:
            # A model's own template writes its start token itself.
            needs_start = self._fallback_template is not None
            return _encode(self._encoder, text, add_special_tokens=needs_start)
        tokens = []
        for index, piece in enumerate(self._special_names.split(text)):
            if index % 2:  # the pattern's group
                tokens.append(self._special[piece])
            else:
                tokens += self.literal_tokens(piece.replace(self._marker, ""))
        return tokens


def _parts_of(message: Message) -> list[dict[str, str]]:
    content = message["content"]
    parts = []
    start = 0
    for image in message.get("images", ()):
        if image["offset"] > start:
            parts.append({"type": "text", "text": content[start : image["offset"]]})
        parts.append({"type": "image"})
        start = image["offset"]
    if start < len(content) or not parts:
        parts.append({"type": "text", "text": content[start:]})
    return parts


def _any_of(names: Iterable[str]) -> re.Pattern[str]:
    longest_first = sorted(names, key=len, reverse=True)
    alternatives = "|".join(map(re.escape, longest_first)) or "(?!)"
    return re.compile(f"({alternatives})")


def _encode(encoder: Tokenizer, text: str, add_special_tokens: bool) -> list[int]:
    """Unlike `encode`, this lets go of the GIL, so a long prompt does not stop the step loop."""
    (encoding,) = encoder.encode_batch_fast([text], add_special_tokens=add_special_tokens)
    return list(encoding.ids)


def _count_within(pieces: list[bytes], prefill: str) -> int:
    """Return how many of the last tokens hold nothing but the prefill."""
    bytes_left = len(prefill.encode())
    count = 0
    for piece in reversed(pieces):
        bytes_left -= len(piece)
        if bytes_left < 0:
            break
        count += 1
    return count


def _document_offsets(prompt: Prompt, prefill: str, data: bytes) -> tuple[int, int] | None:
    """Return None if there is no document, or if the template or the tokenizer has changed it."""
    document = (prompt.document or "").strip().encode()  # many templates trim it
    start = data.rfind(document, 0, len(data) - len(prefill.encode()))
    if not document or start < 0:
        return None
    return start, start + len(document)
