"""Limits on a request's body. docs/operations.md lists them for users."""

from typing import Any

from pydantic import Field

VALUES = 250_000  # decoded, each takes time and tens of bytes, however short it is in JSON
NESTING = 1_000
SILENT_SECONDS = 20  # while the body is being sent
HEAD_BYTES = 64 << 10
REPORTED_ERRORS = 5
FILE_BODY_FACTOR = 4  # a body that may hold a file is allowed so many times --max-body-bytes

ANSWERS = 32  # `n`
PROMPTS = 32
MESSAGES = 10_000
MESSAGE_ITEMS = 1_000  # parts of its content, or tool calls
TOOLS = 128
TOOL_NAME_PATTERN = r"^[\w.:-]{1,128}$"
STRUCTURES = 1_000  # of a structural tag, or its triggers
INCLUDES = 100
EXAMPLES = 1_000
EXAMPLE_CHARACTERS = 250_000
EXAMPLE_NESTING = 64
CHOICES = 100_000
QUESTIONS = 400
OPTIONS = 255  # of one question
DECISION_OPTIONS = 10_000  # of all the questions together
BAD_WORDS = 1024
STOP_STRINGS = 16
STOP_TOKENS = 1024
WORD_CHARACTERS = 256  # of a bad word or a stop string
BIASED_TOKENS = 50_000
KEYS = 1_000  # of `metadata` or `chat_template_kwargs`
CHECKED_TEXTS = 10_000
CHECKED_TEXT_CHARACTERS = 250_000


def items(max_items: int, min_items: int | None = None) -> Any:
    """Bound a list or a dict. It stops at a bad item, as an error costs far more than an item."""
    return Field(min_length=min_items, max_length=max_items, fail_fast=True)
