"""What the replies of all of OpenAI's routes say about an answer, beside its text."""

import msgspec

from castwell.app.api.replies import Json
from castwell.app.core.events import Answer
from castwell.models.protocol import TokenScore


def extras_of(answer: Answer) -> Json:
    """OpenAI has none of these, so each is there only if it says something."""
    extras = {
        "closed": answer.done.closed or None,
        "ambiguous": answer.done.ambiguous or None,
        "confidence": answer.done.confidence,
        "probabilities": answer.probabilities,
        "stop_reason": answer.stop_reason,
    }
    return {name: extra for name, extra in extras.items() if extra is not None}


def encoded(value: Json) -> msgspec.Raw:
    """Log-probabilities take several times the memory as objects that they do as JSON."""
    return msgspec.Raw(msgspec.json.encode(value))


def logprobs_of(scores: list[TokenScore]) -> list[msgspec.Raw]:
    entries = []
    for score in scores:
        entry = _logprob(score.data, score.logprob)
        entry["top_logprobs"] = [_logprob(data, logprob) for data, logprob in score.alternatives]
        entries.append(encoded(entry))
    return entries


def _logprob(data: bytes, logprob: float) -> Json:
    return {"token": data.decode(errors="replace"), "logprob": logprob, "bytes": list(data)}
