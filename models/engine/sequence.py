"""One request while it is being generated, and the events that it gives."""

import codecs
import time
from dataclasses import dataclass, field

from castwell.grammars.decoding.guide import Guide
from castwell.models.engine.allowance import Allowance
from castwell.models.engine.scheduler import Sequence
from castwell.models.errors import RequestError
from castwell.models.protocol import Delta, Done, Effort, Generate, TokenScore, Usage
from castwell.models.sampling.logprobs import Scorer
from castwell.models.sampling.sampler import Sampler

_Utf8Decoder = codecs.getincrementaldecoder("utf-8")


@dataclass(eq=False, kw_only=True)
class Generation(Sequence):
    request: Generate
    prompt_length: int
    prompt_bytes: bytes  # for drafts to copy from
    guide: Guide
    sampler: Sampler
    scorer: Scorer | None = None
    forced: list[int] | None = None  # with an end token
    arrived: float = field(default_factory=time.monotonic)
    effort: Effort = field(default_factory=Effort)
    allowance: Allowance = field(default_factory=Allowance)  # its group's
    _stop: tuple[int, str] | None = None  # where a stop string begins, and which
    _decoder: codecs.IncrementalDecoder = field(
        default_factory=lambda: _Utf8Decoder(errors="replace")
    )
    _sent_bytes: int = 0
    _sent_fields: int = 0
    _sent_scores: int = 0

    @property
    def over(self) -> bool:
        return self._stop is not None or self.guide.over

    def take_latest(self) -> None:
        """Follow the guide, which has taken a token. A stop string counts only if the text before it conforms."""
        guide = self.guide
        if len(self.tokens) == self.prompt_length:
            self.tokens = self.tokens.copy()  # a prompt's samples share one list while they wait
        self.tokens.append(guide.tokens[-1])
        self.allowance.add_token(self.sampler.vocabulary_size)
        if self.request.logprobs is not None:
            self.allowance.spend_logprobs(1 + self.request.logprobs)
        found = []
        for stop in self.request.stop:
            data = stop.encode()
            at = guide.text.find(
                data, max(guide.length_after(len(guide.tokens) - 1) - len(data) + 1, 0)
            )
            if at >= 0 and not (
                guide.compiled and guide.compiled.form.fault(guide.text[:at].decode())
            ):
                found.append((at, stop))
        self._stop = min(found, default=None)

    def _without_stop(self, length: int) -> int:
        """Leave out a stop string, or what may be the beginning of one."""
        if self.over:
            return self._stop[0] if self._stop else length
        stops = [stop.encode() for stop in self.request.stop]
        starts = range(max(length - max(map(len, stops), default=0), self._sent_bytes), length)
        return next(
            (at for at in starts if any(s.startswith(self.guide.text[at:length]) for s in stops)),
            length,
        )

    def _scores(self, first: int, last: int) -> list[TokenScore]:
        return self.scorer.scores[first:last] if self.scorer else []

    def delta(self) -> Delta | None:
        """Return the whole characters and the values that are new and can no longer be undone."""
        guide = self.guide
        cursor, tokens = guide.settle(self.over)
        length = self._without_stop(guide.length_after(tokens))
        text = self._decoder.decode(
            guide.text[self._sent_bytes : length], final=self.over and not guide.compiled
        )
        fields, scores = (
            cursor.fields(self._sent_fields, ended=self.over),
            self._scores(self._sent_scores, tokens),
        )
        self._sent_bytes, self._sent_fields, self._sent_scores = (
            length,
            self._sent_fields + len(fields),
            tokens,
        )
        values = [
            (pointer, guide.text[start:end].decode()) for pointer, start, end in fields if pointer
        ]
        return Delta(self.request.id, text, values, scores) if text or values or scores else None

    def result(self) -> Done:
        """Validate the finished text."""
        guide = self.guide
        if not (guide.cursor.is_accepting or self._stop):
            cause = (
                "the model was caught in a loop"
                if guide.looping
                else f"the budget of {guide.budget} tokens ended"
            )
            message = f'{cause} before the text was complete; allow more `max_tokens`, or set `on_length` to "close"'
            raise RequestError(
                "max_tokens_reached", message, "max_tokens", guide.text.decode(errors="ignore")
            )
        text = guide.text[: self._without_stop(len(guide.text))].decode(errors="replace")
        if guide.compiled and (fault := guide.compiled.form.fault(text)):
            raise RequestError(
                "no_conforming_text", f"the generated text failed validation: {fault}"
            )
        return Done(
            id=self.request.id,
            text=text,
            finish_reason="length" if guide.cut_short and not self._stop else "stop",
            engine=guide.compiled.engine if guide.compiled else None,
            usage=Usage(
                self.prompt_length, self.cached_tokens or 0, len(guide.tokens) + guide.chose_to_end
            ),
            closed=guide.closed_pointers(),
            effort=self.effort,
            stopped_by=self._stop[1] if self._stop else None,
            scores=self._scores(0, len(guide.tokens) + bool(self.forced)),
            confidence=self.scorer.confidence(guide) if self.scorer else None,
        )
