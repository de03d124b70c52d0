"""A request's `tools` and `tool_choice`."""

import json
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from castwell.app.api import limits
from castwell.app.api.bodies import Body, ByType, types_refused
from castwell.app.api.foreign import ignored
from castwell.app.core.requests import CallTools, Tool, ToolChoice

_BUILT_IN_TOOLS = types_refused(
    "no tool is built in; describe it with an `input_schema`, and run it yourself",
    "advisor_20260301 bash_20241022 bash_20250124 browser_toolset_20260801 "
    "code_execution_20250522 code_execution_20250825 code_execution_20260120 "
    "code_execution_20260521 computer_20241022 computer_20250124 computer_20251124 "
    "computer_toolset_20260801 mcp_toolset memory_20250818 text_editor_20241022 "
    "text_editor_20250124 text_editor_20250429 text_editor_20250728 tool_search_tool_bm25 "
    "tool_search_tool_bm25_20251119 tool_search_tool_regex tool_search_tool_regex_20251119 "
    "wait_20261101 web_fetch_20250910 web_fetch_20260209 web_fetch_20260309 web_fetch_20260318 "
    "web_search_20250305 web_search_20260209 web_search_20260318",
)
_CHOICES: dict[str, ToolChoice] = {"auto": "auto", "any": "required", "none": "none"}


def _of_an_object(schema: dict[str, Any]) -> dict[str, Any]:
    if schema.get("type") not in (None, "object"):
        raise ValueError('its `type` must be "object", as a call\'s `input` is one')
    return schema | {"type": "object"}


def _with_direct(callers: list[str]) -> list[str]:
    if "direct" not in callers:
        raise ValueError("must have `direct`, as no code runs here")
    return callers


class ToolDefinition(Body):
    # The schema is always enforced, and arguments are always streamed as they are written.
    foreign = ignored("cache_control eager_input_streaming strict")

    type: Literal["custom"] = "custom"
    name: str = Field(pattern=limits.TOOL_NAME_PATTERN, description="The tool's name.")
    description: str = Field("", description="Shown to the model.")
    input_schema: Annotated[dict[str, Any], AfterValidator(_of_an_object)] = Field(
        description="A JSON Schema for the arguments."
    )
    input_examples: Annotated[list[dict[str, Any]], limits.items(limits.EXAMPLES)] = Field(
        [], description="Shown to the model, after the description."
    )
    defer_loading: bool = Field(
        False, description="Offer it only once a result has a `tool_reference` to it."
    )
    allowed_callers: Annotated[
        list[str], limits.items(limits.KEYS), AfterValidator(_with_direct)
    ] = Field(["direct"], description="Must have `direct`.")

    def tool(self) -> Tool:
        lines = [self.description]
        for example in self.input_examples:
            lines.append(f"Example input: {json.dumps(example, ensure_ascii=False)}")
        return Tool(self.name, "\n".join(filter(None, lines)), self.input_schema)


class UnnamedChoice(Body):
    type: Literal["auto", "any", "none"]
    disable_parallel_tool_use: bool = Field(default=False, description="Allow at most one call.")


class NamedChoice(Body):
    foreign = ignored("disable_parallel_tool_use")  # it is called once

    type: Literal["tool"]
    name: str = Field(description="The tool that must be called.")


Tools = Annotated[
    list[Annotated[ToolDefinition, ByType("custom", _BUILT_IN_TOOLS)]], limits.items(limits.TOOLS)
]
Choice = Annotated[UnnamedChoice | NamedChoice, ByType()]


def call_tools(
    definitions: list[ToolDefinition], choice: Choice | None, loaded: set[str], extra_keys: bool
) -> CallTools:
    """`loaded` has the names of the deferred tools that are now offered."""
    if isinstance(choice, NamedChoice):
        loaded = loaded | {choice.name}
    tools = [each.tool() for each in definitions if each.name in loaded or not each.defer_loading]
    if isinstance(choice, NamedChoice):
        return CallTools(tools, "required", forced_name=choice.name, extra_keys=extra_keys)
    choice = choice or UnnamedChoice(type="auto")
    parallel = not choice.disable_parallel_tool_use
    return CallTools(tools, _CHOICES[choice.type], parallel=parallel, extra_keys=extra_keys)
