"""`tools` and `tool_choice` on `/v1/responses`. The model sees a namespace as a name's prefix."""

from dataclasses import replace
from typing import Annotated, Literal

from pydantic import Field

from castwell.app.api import limits
from castwell.app.api.bodies import Body, ByType
from castwell.app.api.replies import Json
from castwell.app.core.errors import ServiceError
from castwell.app.core.requests import CallTools, Tool, ToolChoice
from castwell.app.http.openai.tools import (
    HOSTED_TOOLS,
    AnyInput,
    Declared,
    Function,
    Grammar,
    ToolFields,
    ToolName,
    allowing,
    forcing,
)


def full_name(namespace: str | None, name: str) -> str:
    return f"{namespace}.{name}" if namespace else name


class FunctionTool(Function):
    type: Literal["function"]


class GrammarInput(Grammar):
    type: Literal["grammar"]


class CustomTool(Declared):
    type: Literal["custom"]
    format: Annotated[AnyInput | GrammarInput, ByType()] | None = Field(
        None, description="That of its input, which by default is any text."
    )

    def tool(self) -> Tool:
        grammar = self.format.constraint() if isinstance(self.format, Grammar) else None
        return Tool.custom(self.name, self.description, grammar)


_BY_TYPE = ByType("function", HOSTED_TOOLS)
_Member = Annotated[FunctionTool | CustomTool, _BY_TYPE]


class Namespace(Declared):
    type: Literal["namespace"]
    tools: Annotated[list[_Member], limits.items(limits.TOOLS)] = Field(description="Its tools.")

    def members(self) -> list[Tool]:
        """The first one carries the namespace's description, so that the model reads it once."""
        members = []
        introduction = self.description
        for declared in self.tools:
            name = full_name(self.name, declared.name)
            description = f"{introduction}\n{declared.description}".strip()
            members.append(replace(declared.tool(), name=name, description=description))
            introduction = ""
        return members


class NamedChoice(ToolName):
    type: Literal["function", "custom"]
    namespace: str | None = Field(None, description="That of the tool, if it is in one.")


_Name = Annotated[NamedChoice, _BY_TYPE]


class AllowedChoice(Body):
    type: Literal["allowed_tools"]
    mode: Literal["auto", "required"] = Field("auto", description="Whether one must be called.")
    tools: Annotated[list[_Name], limits.items(limits.TOOLS)] = Field(
        description="The model sees all tools, and may call only these."
    )


_Tool = Annotated[FunctionTool | CustomTool | Namespace, _BY_TYPE]
_Choice = Annotated[NamedChoice | AllowedChoice, _BY_TYPE]


class ResponseToolFields(ToolFields):
    tools: Annotated[list[_Tool], limits.items(limits.TOOLS)] = Field(
        [], description="What the model may call."
    )
    tool_choice: ToolChoice | _Choice = Field(
        "auto", description="Whether a tool must be called, or which."
    )

    def _with_choice(self, calling: CallTools) -> CallTools:
        choice = self.tool_choice
        if isinstance(choice, str):
            return replace(calling, choice=choice)
        if isinstance(choice, AllowedChoice):
            names = (full_name(named.namespace, named.name) for named in choice.tools)
            return allowing(calling, choice.mode, names)
        return forcing(calling, full_name(choice.namespace, choice.name))

    def _tools(self) -> list[Tool]:
        tools = []
        for declared in self.tools:
            if isinstance(declared, Namespace):
                tools += declared.members()
            else:
                tools.append(declared.tool())
            if len(tools) > limits.TOOLS:
                message = f"there are over {limits.TOOLS} tools, with those in namespaces"
                raise ServiceError("invalid_request", message, "tools")
        return tools

    def namespaced(self) -> dict[str, Json]:
        """Return the `namespace` and the `name` that each full name stands for."""
        return {
            full_name(space.name, tool.name): {"namespace": space.name, "name": tool.name}
            for space in self.tools
            if isinstance(space, Namespace)
            for tool in space.tools
        }
