"""What Chat Completions and Responses both say of a tool, each in a shape of its own."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, ClassVar, Literal

from pydantic import Field

from castwell.app.api import limits
from castwell.app.api.bodies import Body, History, types_refused
from castwell.app.api.foreign import Foreign, ignored, refused
from castwell.app.core.requests import CallTools, Tool
from castwell.grammars.constraint import Constraint

NO_HOSTED_TOOLS = "the server runs no tools; declare a function, and run it yourself"
HOSTED_TOOLS = types_refused(
    NO_HOSTED_TOOLS,
    "apply_patch clock code_interpreter computer computer_use computer_use_preview file_search "
    "image_generation local_shell mcp programmatic_tool_calling shell tool_search video_read "
    "web_search web_search_2025_08_26 web_search_preview web_search_preview_2025_03_11",
)

_CALLED_DIRECTLY = (["direct"], ["direct", "programmatic"], ["programmatic", "direct"])
TOOL_OPTIONS = ignored("strict async defer_loading output_schema cache_control") | refused(
    "only the model calls tools", allowed_callers=_CALLED_DIRECTLY
)


class Declared(Body):
    foreign: ClassVar[Foreign] = TOOL_OPTIONS

    name: str = Field(pattern=limits.TOOL_NAME_PATTERN, description="What the model calls it.")
    description: str = Field("", description="Shown to the model.")


class Function(Declared):
    parameters: dict[str, Any] | None = Field(None, description="A JSON Schema for the arguments.")

    def tool(self) -> Tool:
        return Tool(self.name, self.description, self.parameters or {"properties": {}})


class AnyInput(Body):
    type: Literal["text"]


class Grammar(Body):
    syntax: Literal["lark", "regex"] = Field(description="That of `definition`.")
    definition: str = Field(description="The tool's whole input matches it.")

    def constraint(self) -> Constraint:
        if self.syntax == "regex":
            return Constraint("regex", self.definition)
        return Constraint("grammar", self.definition, self.syntax)


class ToolName(History):
    """Clients often send the whole tool to name it."""

    name: str = Field(description="That of one of `tools`.")


class ToolFields(Body):
    parallel_tool_calls: bool = Field(True, description="Whether an answer may have several calls.")

    @abstractmethod
    def _tools(self) -> list[Tool]: ...

    @abstractmethod
    def _with_choice(self, calling: CallTools) -> CallTools: ...

    def calling(self, extra_keys: bool) -> CallTools:
        calling = CallTools(self._tools(), parallel=self.parallel_tool_calls, extra_keys=extra_keys)
        return self._with_choice(calling)


def forcing(calling: CallTools, name: str) -> CallTools:
    return replace(calling, choice="required", forced_name=name)


def allowing(
    calling: CallTools, mode: Literal["auto", "required"], names: Iterable[str]
) -> CallTools:
    return replace(calling, choice=mode, allowed_names=frozenset(names))
