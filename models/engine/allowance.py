"""What a group's answers may together cost the step loop, which every request shares."""

from castwell.grammars.constraint import TooComplexError
from castwell.models.errors import RequestError

# Host time, some hundred times the usual.
_SECONDS_PER_GROUP = 3.0
_SECONDS_PER_ANSWER = 0.01
_SECONDS_PER_TOKEN = 0.003
_USUAL_VOCABULARY = 50_000  # sampling from a larger one takes longer in proportion

_MAX_LOGPROBS = 500_000  # alternatives included; they are held until the reply has been sent


class Allowance:
    def __init__(self) -> None:
        self._seconds_left = _SECONDS_PER_GROUP
        self._logprobs = 0

    def add_answer(self) -> None:
        self._seconds_left += _SECONDS_PER_ANSWER

    def add_token(self, vocabulary_size: int) -> None:
        self._seconds_left += _SECONDS_PER_TOKEN * max(vocabulary_size / _USUAL_VOCABULARY, 1)

    def spend_seconds(self, seconds: float) -> None:
        self._seconds_left -= seconds

    def spend_logprobs(self, count: int) -> None:
        self._logprobs += count
        if self._logprobs > _MAX_LOGPROBS:
            cause = f"the reply would hold over {_MAX_LOGPROBS:,} log-probabilities"
            message = f"{cause}; ask for fewer, or fewer tokens"
            raise RequestError("invalid_request", message, "logprobs")

    def check(self) -> None:
        if self._seconds_left < 0:
            raise TooComplexError(
                "following the constraint and the bans takes too long for each token"
            )
