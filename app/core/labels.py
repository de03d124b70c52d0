"""How a choice is put to the model, and what a prompt is without its input."""

import re
from collections import Counter

from msgspec.structs import replace

from castwell.models.chat.prompt import ChatPrompt, Message, joined, without_images

# A blank input is not quite a neutral one, so not all of its score is taken off.
PRIOR_WEIGHT = 0.85

_FEW_CHOICES = 16
_LONGEST_IDENTIFIER = 200
_WORD_BOUNDARY = re.compile(r"_+|(?<=[a-z]{2})(?=[A-Z][a-z])")
_LONG_WORD = re.compile(r"\w{4,}")
_SHARED_WORDS = 3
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


def with_and_without_input(
    prompt: ChatPrompt, choices: list[str], may_fold: bool
) -> tuple[ChatPrompt, ChatPrompt]:
    """Return the prompt to score, and the same with a blank input but for its instruction.

    With `may_fold` a system message goes into the user's, where a small model heeds it more.
    """
    *earlier, last = prompt.conversation()
    blank = _instruction(last["content"])
    if "images" in last:  # they are the input, and the text is about them
        blank = last["content"]
    if may_fold and last["role"] == "user" and [each["role"] for each in earlier] == ["system"]:
        system = earlier.pop()
        last = joined(system, last)
        blank = f"{system['content']}\n\n{blank}"
    if not (blank or earlier or are_few(choices)):
        blank = _neutral_input(choices)

    def with_last(message: Message) -> ChatPrompt:
        return replace(prompt, messages=[*earlier, message], document=None, instructions=())

    return with_last(last), with_last(without_images(last) | {"content": blank})


def _neutral_input(choices: list[str]) -> str:
    """With no instruction, only the words that many choices share tell the model their field."""
    short = [choice for choice in choices if len(choice) <= _LONGEST_IDENTIFIER]
    counts = Counter(word for choice in short for word in _LONG_WORD.findall(_plain_words(choice)))
    shared = [word for word, count in counts.most_common(_SHARED_WORDS) if count > 2]
    if len(shared) < _SHARED_WORDS:
        return ""
    return f"I have a question about {', '.join(shared)} or something else."


def _instruction(text: str) -> str:
    match = _INSTRUCTION.match(text.lstrip())
    return match[0] if match else ""
