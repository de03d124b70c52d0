"""What the core is asked, and by whom."""

import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from castwell.app.core.learning.examples import Examples
from castwell.grammars.constraint import Constraint
from castwell.models.chat.prompt import ChatPrompt, Prompt
from castwell.models.protocol import Budget, Grounding, Report, Sampling, Stopping, Values

ToolChoice = Literal["auto", "required", "none"]

INPUT_KEY = "input"  # the one argument of a custom tool
_ANY_TEXT = Constraint("regex", r"[\s\S]*")


@dataclass(frozen=True)
class Caller:
    id: str = field(default_factory=lambda: uuid.uuid4().hex)  # of this call
    tenant: int = 0
    arrived: float = field(default_factory=time.monotonic)  # the deadline counts from here


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: dict[str, Any]  # a JSON Schema
    grammar: Constraint | None = None  # of a custom tool's input

    @classmethod
    def custom(cls, name: str, description: str, grammar: Constraint | None = None) -> Tool:
        """Return a tool whose input is a text. The model sees a function of one string."""
        schema = {"type": "string"}
        if grammar:
            noun = "regex" if grammar.kind == "regex" else "grammar"
            schema["description"] = f"A text that matches this {noun}: {grammar.source}"
        parameters = {"type": "object", "properties": {INPUT_KEY: schema}, "required": [INPUT_KEY]}
        return cls(name, description, parameters, grammar or _ANY_TEXT)

    def for_template(self) -> dict[str, Any]:
        shown = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": shown}


@dataclass(frozen=True)
class CallTools:
    """Let the model call tools. With none, this still shows it past calls and their results."""

    tools: list[Tool]
    choice: ToolChoice = "auto"
    forced_name: str | None = None
    parallel: bool = True
    extra_keys: bool = False
    allowed_names: frozenset[str] | None = None  # the model sees all tools, and may call these

    def callable_tools(self) -> list[Tool]:
        if self.choice == "none":
            return []
        tools = [tool for tool in self.tools if self.forced_name in (None, tool.name)]
        if self.allowed_names is None:
            return tools
        return [tool for tool in tools if tool.name in self.allowed_names]


@dataclass(frozen=True)
class Question:
    text: str
    options: list[str]
    descriptions: list[str]  # one for each option, which may be empty


@dataclass(frozen=True)
class Decide:
    """Give the probability of each option of each question about the prompt."""

    questions: list[Question]
    blank: Prompt  # the prompt without its input


@dataclass(frozen=True)
class Extract:
    """Hold the answer's values to a document, which the prompt does not have yet."""

    document: str | bytes  # its text, or a file
    media_type: str = ""
    instruction: str | None = None  # instead of the schema's description


@dataclass(frozen=True)
class Validate:
    """Sample again while a validator of the operator's refuses the answer."""

    name: str
    find_fault: Callable[[str], str | None]  # runs on a thread


@dataclass(frozen=True)
class Request:
    """Asks for `samples` answers to each prompt."""

    prompts: list[Prompt]
    samples: int = 1
    adapter: int = 0  # its number; 0 for the base model
    constraint: Constraint | None = None
    constraint_param: str | None = None  # the field that an error in the constraint names
    describe_schema: bool = False
    score: bool | None = None  # whether to score choices whole; None does if they are few
    calibrate: bool = True  # whether scores are corrected by those for a blank input
    sampling: Sampling = field(default_factory=Sampling)
    budget: Budget = field(default_factory=Budget)  # for an answer with its reasoning
    max_reasoning_tokens: int | None = None
    stop: tuple[str, ...] = ()
    stopping: Stopping = field(default_factory=Stopping)
    continues_last_message: bool = False  # which is the assistant's; the answer is the rest of it
    values: Values = field(default_factory=Values)
    grounding: Grounding | None = None
    examples: Examples | None = None  # of which the nearest are shown
    report: Report = field(default_factory=Report)
    method: CallTools | Decide | Extract | Validate | None = None  # None just writes the text

    @property
    def needs_tokens(self) -> bool:
        """Whether it asks for something that only a text decoded token by token has."""
        is_begun = any(isinstance(each, ChatPrompt) and each.begun for each in self.prompts)
        has_stops = bool(self.stop) or self.stopping != Stopping()
        return is_begun or has_stops or self.report.logprobs is not None

    def with_instruction(self, instruction: str) -> Request:
        """Only a chat has a place for one."""
        prompts = [
            prompt.with_instruction(instruction) if isinstance(prompt, ChatPrompt) else prompt
            for prompt in self.prompts
        ]
        return replace(self, prompts=prompts)
