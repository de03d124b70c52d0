"""The body of `/v1/messages`, and the core's request that it makes."""

from dataclasses import replace
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from castwell.app.api import limits
from castwell.app.api.bodies import Body
from castwell.app.api.constraints import ConstraintField, Schema
from castwell.app.api.effort import Effort, with_effort
from castwell.app.api.fields import MAX_INTEGER, GenerationFields, Word
from castwell.app.api.foreign import ignored, refused
from castwell.app.core.errors import ServiceError
from castwell.app.core.requests import Request
from castwell.app.core.settings import Settings
from castwell.app.http.anthropic.blocks import TextBlocks, parts_of
from castwell.app.http.anthropic.conversation import (
    AnthropicMessage,
    EffortConfig,
    chat_messages,
    referenced_tools,
)
from castwell.app.http.anthropic.tools import Choice, Tools, call_tools

_NO_EDITS: tuple[object, ...] = (
    {},
    {"edits": []},
    {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    {"edits": [{"type": "clear_thinking_20251015", "keep": {"type": "all"}}]},
)


class OutputFormat(Body):
    type: Literal["json_schema"]
    json_schema: Schema = Field(alias="schema")


class OutputConfig(EffortConfig):
    foreign = refused("only `max_tokens` bounds an answer", "task_budget")

    format: OutputFormat | None = Field(None, description="A constraint on the answer's text.")


class Thinking(Body):
    foreign = ignored("block_binding")

    type: Literal["enabled", "adaptive", "disabled", "between_tools"] = Field(
        description="`between_tools` is taken for `disabled`."
    )
    budget_tokens: int | None = Field(
        None, ge=0, le=MAX_INTEGER, description="The same as `max_reasoning_tokens`."
    )
    display: Literal["summarized", "updates", "titles", "omitted"] = Field(
        "summarized", description="All but `omitted` show the whole thought."
    )


class MessagesRequest(GenerationFields):
    foreign: ClassVar = {
        **ignored("betas billing_policy cache_control diagnostics inference_geo metadata speed"),
        **ignored("server_timeout_minutes service_tier user_profile_id workspace_id"),
        **ignored("fallbacks fallback_credit_token"),  # they are for refusals, and there are none
        **refused("this server runs no tools", "container mcp_servers"),
        **refused("nothing is stored here", "thread", resumption={"type": "disabled"}),
        **refused("the messages are read as sent", "compaction", context_management=_NO_EDITS),
    }

    messages: Annotated[list[AnthropicMessage], limits.items(limits.MESSAGES, min_items=1)] = Field(
        description="A conversation. If the assistant speaks last, the answer continues that."
    )
    system: str | TextBlocks = Field("", description="A system prompt.")
    stop_sequences: Annotated[list[Word], limits.items(limits.STOP_STRINGS)] = Field(
        [], description="Free text ends before the first of these."
    )
    tools: Tools = Field([], description="Tools that the model may call.")
    tool_choice: Choice | None = Field(None, description="Whether a tool must be called, or which.")
    thinking: Thinking | None = Field(None, description="For a model that thinks first.")
    output_config: OutputConfig = Field(
        default_factory=OutputConfig.model_construct,
        description="Holds the constraint and the effort.",
    )
    output_format: OutputFormat | None = Field(
        None, description="The older name of `output_config.format`."
    )

    @property
    def shows_thinking(self) -> bool:
        return self.thinking is None or self.thinking.display != "omitted"

    def to_request(self, settings: Settings) -> Request:
        messages = chat_messages(parts_of(self.system), self.messages)
        if not messages:
            raise ServiceError("invalid_request", "`messages` has nothing to show", "messages")
        prompt = self.chat_prompt(messages)
        request = self.common_request([prompt], self._constraint_field(), settings)
        loaded = referenced_tools(self.messages)
        calling = call_tools(self.tools, self.tool_choice, loaded, self.allows_extra_keys(settings))
        return replace(
            self._with_thinking(request),
            method=calling,
            stop=tuple(self.stop_sequences),
            continues_last_message=messages[-1].role == "assistant",
        )

    def _constraint_field(self) -> ConstraintField | None:
        param = "output_config.format"
        output_format = self.output_config.format
        if output_format is None:
            param = "output_format"
            output_format = self.output_format
        if output_format is None:
            return None
        schema = output_format.json_schema or "null"  # to be refused, not taken for free text
        return ConstraintField(param, "json", schema)

    def _with_thinking(self, request: Request) -> Request:
        thinking = self.thinking
        if thinking is None:
            return with_effort(request, self._effort())
        if thinking.type in ("disabled", "between_tools"):
            return with_effort(request, "none")
        if request.max_reasoning_tokens is None:
            request = replace(request, max_reasoning_tokens=thinking.budget_tokens)
        return with_effort(request, self._effort() or "medium")

    def _effort(self) -> Effort | None:
        effort = self.output_config.effort
        for message in self.messages:
            if message.output_config:
                effort = message.output_config.effort or effort
        return effort
