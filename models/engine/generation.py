"""One request while it is being generated, and its result."""

import time
from dataclasses import dataclass, field

from castwell.grammars.decoding.guide import Guide
from castwell.models.chat.prompt import TokenizedPrompt
from castwell.models.engine.allowance import Allowance
from castwell.models.engine.sequence import Sequence
from castwell.models.engine.stop_strings import StopStrings
from castwell.models.engine.streaming import Stream
from castwell.models.errors import RequestError
from castwell.models.grounding.grounder import Grounder
from castwell.models.protocol import Delta, Done, FinishReason, Report, Stats, TokenScore, Usage
from castwell.models.sampling.logprobs import Scorer
from castwell.models.sampling.sampler import Sampler


@dataclass(eq=False, kw_only=True)
class Generation(Sequence):
    id: str
    prompt: TokenizedPrompt
    guide: Guide
    sampler: Sampler
    stop: tuple[str, ...] = ()
    markup: tuple[str, ...] = ()
    report: Report = field(default_factory=Report)
    forced: list[int] | None = None  # the tokens to score instead of sampling
    grounder: Grounder | None = None  # chooses the tokens of an extraction
    limit: str = ""  # what sets the budget, for an error's message
    arrived: float = field(default_factory=time.monotonic)
    stats: Stats = field(default_factory=Stats)
    allowance: Allowance = field(default_factory=Allowance)  # its group's

    def __post_init__(self) -> None:
        self._stop_strings = StopStrings(self.stop, self.guide, self.markup)
        self._stream = Stream(self.guide, self._stop_strings) if self.report.stream else None
        self.scorer = None
        if self.report.logprobs is not None or self.report.confidence:
            self.scorer = Scorer(self.guide, self.report.logprobs, self.report.confidence)

    @property
    def is_finished(self) -> bool:
        return self._stop_strings.found is not None or self.guide.is_finished

    @property
    def draft_scope(self) -> tuple[int, int]:
        """Only generations of one scope learn from each other's drafts."""
        return self.tenant, self.adapter

    def append_token(self) -> None:
        """Follow the guide, which has taken a token."""
        if len(self.tokens) == len(self.prompt.tokens):
            self.tokens = self.tokens.copy()  # a prompt's samples share one list while they wait
        self.tokens.append(self.guide.output.tokens[-1])
        self.allowance.add_token(self.sampler.vocabulary_size)
        if self.report.logprobs is not None:
            self.allowance.spend_logprobs(1 + self.report.logprobs)
        self._stop_strings.check_latest_token()

    def follow_rollback(self) -> None:
        self.tokens = self.prompt.tokens + self.guide.output.tokens

    def events(self) -> list[Delta | Done]:
        """Return what there is to send since the last call."""
        is_finished = self.is_finished
        # Validation comes first, so that a text which fails it is not streamed to its end.
        events: list[Delta | Done] = [self._result()] if is_finished else []
        if self._stream:
            delta = self._stream.delta(self.id, self._scores(), is_finished)
            if delta:
                events.insert(0, delta)
        return events

    def _scores(self) -> list[TokenScore]:
        return self.scorer.scores if self.scorer else []

    def _result(self) -> Done:
        guide = self.guide
        stop = self._stop_strings.found
        finish_reason: FinishReason = "stop"
        if guide.was_cut_short and not stop:
            finish_reason = "length"

        token_count = len(guide.output.tokens)
        completion_tokens = token_count + 1 if guide.chose_to_end else token_count
        scored_tokens = len(self.forced) if self.forced else token_count
        prompt_tokens = len(self.prompt.tokens) - self.prompt.prefill_tokens
        cached_tokens = min(self.cached_tokens or 0, prompt_tokens)
        return Done(
            id=self.id,
            text=self._validated_text(),
            finish_reason=finish_reason,
            engine=guide.compiled.engine if guide.compiled else None,
            usage=Usage(prompt_tokens, cached_tokens, completion_tokens),
            closed=guide.planner.closed_pointers(),
            stats=self.stats,
            stopped_by=stop.string if stop else None,
            scores=self._scores()[:scored_tokens],
            confidence=self.scorer.confidence() if self.scorer else None,
            ambiguous=guide.output.ambiguous_pointers(),
            evidence=self.grounder.evidence() if self.grounder else [],
            stop_token=guide.stop_token,
        )

    def _validated_text(self) -> str:
        guide = self.guide
        stop = self._stop_strings.found
        if not (stop or guide.output.cursor.is_accepting):
            raise self._incomplete()
        given = guide.output.given
        data = guide.output.converted(len(given), stop.offset if stop else None)
        text = data.decode(errors="replace")
        fault = guide.compiled and guide.compiled.form.fault(given.decode() + text)
        if fault:
            message = f"the generated text failed validation: {fault}"
            raise RequestError("no_conforming_text", message)
        return text

    def _incomplete(self) -> RequestError:
        cause = f"the budget ended before the text was complete: {self.limit}"
        if self.guide.is_looping:
            cause = "the model was caught in a loop before the text was complete"
        advice = 'allow more `max_tokens`, or set `on_length` to "close"'
        message = f"{cause}; {advice}"
        text = self.guide.output.converted(len(self.guide.output.given)).decode(errors="ignore")
        return RequestError("max_tokens_reached", message, "max_tokens", text)
