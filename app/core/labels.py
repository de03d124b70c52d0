"""How a choice is put to the model, and what a prompt is without its input."""

import re

from msgspec.structs import replace

from castwell.models.chat.prompt import ChatPrompt

# A blank input is not quite a neutral one, so not all of its score is taken off.
PRIOR_WEIGHT = 0.85

_FEW_CHOICES = 16
_LONGEST_IDENTIFIER = 200
_WORD_BOUNDARY = re.compile(r"_+|(?<=[a-z]{2})(?=[A-Z][a-z])")
_SHOUTED = re.compile(r"[A-Z_ ]{5,}")

_COMMAND = (
    r"(please )?(answer|assign|categori[sz]e|choose|classify|decide|detect|determine|identify"
    r"|judge|label|pick|predict|rate|route|say|select|tag)\b[^\n:]{0,300}[\n:]"
)
_QUESTION = r"(?![^\n]{0,300}\b(i|me|my|we|us|our)\b)[^\n]{1,300}\?\r?\n"  # not the writer's own
_INSTRUCTION = re.compile(rf"({_COMMAND}|{_QUESTION})\s*+(?=\S)", re.IGNORECASE)


def are_few(choices: list[str]) -> bool:
    return len(choices) <= _FEW_CHOICES


def lead_in(choices: list[str]) -> str:
    """A few choices mostly answer a question, and many mostly name subjects."""
    return "Answer:" if are_few(choices) else "Topic:"


def in_plain_words(choices: list[str]) -> list[str]:
    """Spell each as it would follow a lead-in: `card_fee` and `CARD_FEE` as " card fee"."""
    spellings = [_plain_words(choice) for choice in choices]
    if len(set(spellings)) < len(choices):
        spellings = choices
    return [f" {spelling}" for spelling in spellings]


def _plain_words(choice: str) -> str:
    if len(choice) > _LONGEST_IDENTIFIER:
        return choice
    words = _WORD_BOUNDARY.sub(" ", choice).strip()
    is_identifier = words != choice and " " not in choice
    if is_identifier or _SHOUTED.fullmatch(choice):
        return words.lower()
    return choice


def without_input(prompt: ChatPrompt) -> ChatPrompt:
    """Empty the last message, but for an instruction at its start."""
    if prompt.document is not None:
        return replace(prompt, document=_instruction(prompt.document))
    *earlier, last = prompt.messages
    return replace(prompt, messages=[*earlier, last | {"content": _instruction(last["content"])}])


def _instruction(text: str) -> str:
    match = _INSTRUCTION.match(text.lstrip())
    return match[0] if match else ""
