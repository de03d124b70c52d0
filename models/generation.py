"""One request while it is being generated, and the events that it gives."""

import codecs
from dataclasses import dataclass, field

from grammars.guide import Guide
from models.errors import RequestError
from models.messages import Delta, Done, Generate, Usage
from models.sampling import Sampler
from models.scheduler import Sequence

_Utf8Decoder = codecs.getincrementaldecoder("utf-8")


@dataclass(eq=False, kw_only=True)
class Generation(Sequence):
    request: Generate
    prompt_length: int
    prompt_bytes: bytes  # for drafts to copy from
    guide: Guide
    sampler: Sampler
    constraint_seconds: float = 0.0
    _decoder: codecs.IncrementalDecoder = field(default_factory=lambda: _Utf8Decoder(errors="replace"))
    _sent_bytes: int = 0
    _sent_fields: int = 0

    def delta(self) -> Delta | None:
        """Return the whole characters and the values that are new and can no longer be undone."""
        guide = self.guide
        cursor, length = guide.settle()
        text = self._decoder.decode(guide.text[self._sent_bytes : length], final=guide.over and not guide.compiled)
        fields = cursor.fields(self._sent_fields, ended=guide.over)
        self._sent_bytes, self._sent_fields = length, self._sent_fields + len(fields)
        values = [(pointer, guide.text[start:end].decode()) for pointer, start, end in fields if pointer]
        return Delta(self.request.id, text, values) if text or values else None

    def result(self) -> Done:
        """Validate the finished text."""
        guide = self.guide
        if not guide.cursor.complete:
            cause = "the model was caught in a loop" if guide.looping else f"the budget of {guide.budget} tokens ended"
            message = f'{cause} before the text was complete; allow more `max_tokens`, or set `on_length` to "close"'
            raise RequestError("max_tokens_reached", message, "max_tokens", guide.text.decode(errors="ignore"))
        text = guide.text.decode(errors="replace")
        if guide.compiled and (fault := guide.compiled.form.fault(text)):
            raise RequestError("no_conforming_text", f"the generated text failed validation: {fault}")
        usage = Usage(self.prompt_length, self.cached_tokens or 0, len(guide.tokens) + guide.chose_to_end)
        engine = guide.compiled.engine if guide.compiled else None
        return Done(
            self.request.id, text, "length" if guide.cut_short else "stop", engine, usage, guide.closed_pointers()
        )
