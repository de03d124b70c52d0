"""What the core is asked, and by whom."""

import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from castwell.grammars.constraint import Constraint
from castwell.models.chat.prompt import Prompt
from castwell.models.protocol import Budget, Report, Sampling

ToolChoice = Literal["auto", "required", "none"]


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


@dataclass(frozen=True)
class CallTools:
    """Let the model call tools. With none, this still shows it past calls and their results."""

    tools: list[Tool]
    choice: ToolChoice = "auto"
    forced_name: str | None = None
    parallel: bool = True
    extra_keys: bool = False


@dataclass(frozen=True)
class ScoreChoices:
    """Score each choice whole, and answer with the likeliest."""

    choices: list[str]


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
    constraint: Constraint | None = None
    constraint_param: str | None = None  # the field that an error in the constraint names
    describe_schema: bool = False
    sampling: Sampling = field(default_factory=Sampling)
    budget: Budget = field(default_factory=Budget)  # for an answer with its reasoning
    max_reasoning_tokens: int | None = None
    stop: tuple[str, ...] = ()
    report: Report = field(default_factory=Report)
    method: CallTools | ScoreChoices | Validate | None = None  # None just writes the text
