"""`/v1/decisions`: the probabilities of the answers to several questions about one input."""

from abc import abstractmethod
from typing import Annotated, Any, ClassVar, Literal, Self

from litestar import Response, post
from pydantic import Field, StrictBool, StrictStr, model_validator

from castwell.app.api import limits
from castwell.app.api.bodies import Body, ByType
from castwell.app.api.fields import Word
from castwell.app.api.foreign import Foreign, ignored
from castwell.app.api.messages import text_of
from castwell.app.api.replies import Json
from castwell.app.core.errors import ServiceError
from castwell.app.core.events import final_answer
from castwell.app.core.requests import Decide, Question, Request
from castwell.app.core.settings import Settings
from castwell.app.http.openai.decision_input import Content, Input, messages_of
from castwell.app.http.openai.replies import DecisionsReply, responses_with
from castwell.app.http.openai.response_builder import usage_of
from castwell.app.http.requests import HttpRequest
from castwell.models.chat.prompt import ChatPrompt

_WORD_FOR = {True: "yes", False: "no"}


class _Question(Body):
    name: str | None = Field(None, description="Given back with the answer.")
    instructions: Content = Field(description="The question.")

    @abstractmethod
    def question(self) -> Question: ...

    @abstractmethod
    def answer(self, probabilities: list[float]) -> Json: ...


class PredicateQuestion(_Question):
    type: Literal["predicate"]

    def question(self) -> Question:
        text = text_of(self.instructions).strip()
        if "?" not in text:
            text = f"Is this true? {text}"
        return Question(text, [_WORD_FOR[True], _WORD_FOR[False]], ["", ""])

    def answer(self, probabilities: list[float]) -> Json:
        return {"probability": probabilities[0]}


class DecisionChoice(Body):
    value: StrictStr | StrictBool = Field(description="What the answer is if this is chosen.")
    description: str | None = Field(None, description="Shown to the model.")


class ChoiceQuestion(_Question):
    type: Literal["choice"]
    choices: Annotated[list[DecisionChoice], limits.items(limits.OPTIONS, min_items=2)] = Field(
        description="The answer is one of these."
    )

    @model_validator(mode="after")
    def _has_no_repeats(self) -> Self:
        if len({choice.value for choice in self.choices}) < len(self.choices):
            raise ValueError("two choices have the same value")
        return self

    def question(self) -> Question:
        values = [choice.value for choice in self.choices]
        options = [_WORD_FOR[value] if isinstance(value, bool) else value for value in values]
        descriptions = [choice.description or "" for choice in self.choices]
        return Question(text_of(self.instructions), options, descriptions)

    def answer(self, probabilities: list[float]) -> Json:
        confidence = max(probabilities)
        listed = [
            {"value": choice.value, "probability": probability}
            for choice, probability in zip(self.choices, probabilities, strict=True)
        ]
        chosen = self.choices[probabilities.index(confidence)]
        return {"choice": chosen.value, "confidence": confidence, "probabilities": listed}


class Level(Body):
    label: str = Field(description="The level's name.")
    description: str | None = Field(None, description="Shown to the model.")


class ScoreQuestion(_Question):
    type: Literal["score"]
    levels: Annotated[list[Level], limits.items(limits.OPTIONS, min_items=2)] = Field(
        description="From the lowest to the highest."
    )

    def question(self) -> Question:
        labels = [level.label for level in self.levels]
        descriptions = [level.description or "" for level in self.levels]
        return Question(text_of(self.instructions), labels, descriptions)

    def answer(self, probabilities: list[float]) -> Json:
        """A level's value is its index, and the score is their mean."""
        listed = [
            {"label": level.label, "value": index, "probability": probabilities[index]}
            for index, level in enumerate(self.levels)
        ]
        score = sum(index * probability for index, probability in enumerate(probabilities))
        return {"score": score, "confidence": max(probabilities), "probabilities": listed}


_AnyQuestion = PredicateQuestion | ChoiceQuestion | ScoreQuestion


class DecisionRequest(Body):
    foreign: ClassVar[Foreign] = ignored("prompt_cache_options safety_identifier")

    model: str | None = Field(None, description="The served model's name, or an adapter's.")
    input: Input = Field(description="What the questions are about.")
    questions: Annotated[
        list[Annotated[_AnyQuestion, ByType()]],
        limits.items(limits.QUESTIONS, min_items=1),
    ] = Field(description="Each is answered on its own.")
    prompt_cache_key: Word | None = Field(None, description="Acts as `cache_salt` does.")

    def to_request(self, settings: Settings) -> Request:
        adapter = settings.adapter_number(self.model)
        questions = [asked.question() for asked in self.questions]
        if sum(len(question.options) for question in questions) > limits.DECISION_OPTIONS:
            message = f"the questions have over {limits.DECISION_OPTIONS:,} options in all"
            raise ServiceError("invalid_request", message, "questions")
        salt = self.prompt_cache_key or ""
        messages = messages_of(self.input)
        system = [message for message in messages if message["role"] == "system"]
        if len(system) == len(messages):  # then they are the input
            system = []
        blank = ChatPrompt(system, document="", cache_salt=salt)
        prompt = ChatPrompt(messages, cache_salt=salt)
        method = Decide(questions, blank)
        return Request([prompt], adapter=adapter, max_reasoning_tokens=0, method=method)

    def answers(self, decisions: list[list[float]]) -> list[Json]:
        return [
            {"type": asked.type, "name": asked.name, **asked.answer(probabilities)}
            for asked, probabilities in zip(self.questions, decisions, strict=True)
        ]


@post("/v1/decisions", status_code=200, responses=responses_with(DecisionsReply))
async def decisions(request: HttpRequest, data: DecisionRequest) -> Response[Any]:
    """Answer predicates, choices and scores about an input, as OpenAI's Decisions API does."""
    _, (events,) = await request.submit(data.to_request)
    answer = await final_answer(events)
    reply = {
        "model": data.model or request.service.settings.model_name,
        "answers": data.answers(answer.decisions),
        "usage": usage_of(answer),
    }
    return Response(reply)
