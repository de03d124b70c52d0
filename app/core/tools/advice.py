"""Helps a model that was not trained on tools to decide whether to call, and which tool.

Left to itself, a small one takes the first tool on the list, and stops after one call.
"""

import math
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from castwell.app.core.requests import Tool
from castwell.app.core.scoring import Context, Scorer, softmax
from castwell.app.core.tools.evidence import Evidence, has_values
from castwell.app.core.tools.prompts import DESCRIBED_FORMAT
from castwell.app.core.writer import AnswerWriter
from castwell.models.chat.prompt import ChatPrompt

# Between these chances the model is in doubt, and a call stands only on evidence.
SURELY_NOT = 0.02
SURELY = 0.97

_NEARLY_AS_RELEVANT = 3  # nats
_LEAD_IN = "Task:"
_DESCRIPTION_WORDS = 16


class Adviser:
    """For one answer."""

    def __init__(
        self, writer: AnswerWriter, scorer: Scorer, tools: list[Tool], asked: ChatPrompt
    ) -> None:
        """`asked` is the caller's own prompt, which does not show the tools."""
        self._writer = writer
        self._scorer = scorer
        self._tools = {tool.name: tool for tool in tools}
        self._asked = asked
        self._relevance: dict[str, float] = {}

    async def chance_of_call(self) -> float:
        (logprob,) = await self._logprobs([DESCRIBED_FORMAT.marker])
        return math.exp(logprob)

    async def chance_of_another(self) -> float:
        again = DESCRIBED_FORMAT.again or ""
        chance, _ = softmax(await self._logprobs([again, DESCRIBED_FORMAT.ending]))
        return chance

    async def choose_tool(self, is_first: bool) -> str:
        names = list(self._tools)
        if len(names) > 1 and is_first:
            self._relevance = await self._find_relevance()
        if self._relevance and not is_first:
            best = max(self._relevance.values())
            floor = min(best / 2, best - _NEARLY_AS_RELEVANT)
            names = [name for name in names if self._relevance[name] >= floor]
        if len(names) == 1:
            return names[0]
        logprobs = await self._logprobs([name + DESCRIBED_FORMAT.after_name for name in names])
        scores = dict(zip(names, logprobs, strict=True))
        if is_first:
            for name, relevance in self._relevance.items():
                scores[name] += relevance
        return max(scores, key=scores.__getitem__)

    async def _find_relevance(self) -> dict[str, float]:
        """How much likelier the user's message makes each tool's description, with none listed."""
        last = self._asked.conversation()[-1]
        if last["role"] != "user":  # after a result, the request does not tell the next step
            return {}
        asked = self._asked
        blank = ChatPrompt(
            document="", template_options=asked.template_options, cache_salt=asked.cache_salt
        )
        prefill = self._writer.empty_thought + _LEAD_IN
        context = Context(replace(blank, document=last["content"]), prefill)
        texts = [f" {_summary(tool)}" for tool in self._tools.values()]
        scores = await self._scorer.calibrated(context, Context(blank, prefill), texts, 1)
        return dict(zip(self._tools, scores.logprobs, strict=True))

    async def _logprobs(self, texts: list[str]) -> list[float]:
        writer = self._writer
        scores = await self._scorer.score(Context(writer.prompt, writer.prefill), texts)
        writer.count(scores.first.usage, written=0)
        return scores.logprobs

    def approves(
        self, name: str, arguments: Any, earlier: list[tuple[str, Any]], is_likely: bool
    ) -> bool:
        """Judge a call that the model doubts. `earlier` has this turn's names and arguments."""
        if not has_values(arguments):
            is_new = all(name != other for other, _ in earlier)
            return is_likely and is_new and self._evidence.mentions(name)
        tool = self._tools[name]
        # A conversation seldom spells out a custom tool's input, which may be code.
        is_first_custom = tool.grammar is not None and not earlier
        if is_first_custom and is_likely and self._evidence.mentions(f"{name} {_summary(tool)}"):
            return True
        required = tool.parameters.get("required") or []
        return self._evidence.supports(arguments, required, [values for _, values in earlier])

    @cached_property
    def _evidence(self) -> Evidence:
        return Evidence("\n".join(message["content"] for message in self._asked.conversation()))


def _summary(tool: Tool) -> str:
    words = tool.description.split(maxsplit=_DESCRIPTION_WORDS)[:_DESCRIPTION_WORDS]
    return " ".join(words or tool.name.split("_"))
