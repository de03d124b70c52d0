"""`tools` and `tool_choice` on `/v1/chat/completions`."""

from dataclasses import replace
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from castwell.app.api import limits
from castwell.app.api.bodies import Body, ByType, History
from castwell.app.api.foreign import Foreign
from castwell.app.core.requests import CallTools, Tool, ToolChoice
from castwell.app.http.openai.tools import (
    HOSTED_TOOLS,
    TOOL_OPTIONS,
    AnyInput,
    Declared,
    Function,
    Grammar,
    ToolFields,
    ToolName,
    allowing,
    forcing,
)


class ChatFunctionTool(Body):
    foreign: ClassVar[Foreign] = TOOL_OPTIONS

    type: Literal["function"]
    function: Function

    def tool(self) -> Tool:
        return self.function.tool()


class ChatGrammarInput(Body):
    type: Literal["grammar"]
    grammar: Grammar


class ChatCustom(Declared):
    format: Annotated[AnyInput | ChatGrammarInput, ByType()] | None = Field(
        None, description="That of its input, which by default is any text."
    )


class ChatCustomTool(Body):
    foreign: ClassVar[Foreign] = TOOL_OPTIONS

    type: Literal["custom"]
    custom: ChatCustom

    def tool(self) -> Tool:
        custom = self.custom
        grammar = None
        if isinstance(custom.format, ChatGrammarInput):
            grammar = custom.format.grammar.constraint()
        return Tool.custom(custom.name, custom.description, grammar)


class ChatFunctionName(History):
    type: Literal["function"]
    tool: ToolName = Field(alias="function")


class ChatCustomName(History):
    type: Literal["custom"]
    tool: ToolName = Field(alias="custom")


_BY_TYPE = ByType("function", HOSTED_TOOLS)
_Name = Annotated[ChatFunctionName | ChatCustomName, _BY_TYPE]


class ChatAllowedTools(Body):
    mode: Literal["auto", "required"] = Field(description="Whether one must be called.")
    tools: Annotated[list[_Name], limits.items(limits.TOOLS)] = Field(
        description="The model sees all tools, and may call only these."
    )


class ChatAllowedChoice(Body):
    type: Literal["allowed_tools"]
    allowed_tools: ChatAllowedTools


_Tool = Annotated[ChatFunctionTool | ChatCustomTool, _BY_TYPE]
_Choice = Annotated[ChatFunctionName | ChatCustomName | ChatAllowedChoice, _BY_TYPE]


class ChatToolFields(ToolFields):
    tools: Annotated[list[_Tool], limits.items(limits.TOOLS)] = Field(
        [], description="What the model may call."
    )
    tool_choice: ToolChoice | _Choice = Field(
        "auto", description="Whether a tool must be called, or which."
    )

    def _tools(self) -> list[Tool]:
        return [declared.tool() for declared in self.tools]

    def _with_choice(self, calling: CallTools) -> CallTools:
        choice = self.tool_choice
        if isinstance(choice, str):
            return replace(calling, choice=choice)
        if isinstance(choice, ChatAllowedChoice):
            allowed = choice.allowed_tools
            return allowing(calling, allowed.mode, (named.tool.name for named in allowed.tools))
        return forcing(calling, choice.tool.name)
