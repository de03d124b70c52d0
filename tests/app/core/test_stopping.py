"""What ends an answer: the model, a stop string or token, `max_tokens` or the context."""

import numpy as np
import pytest

from castwell.app.core.errors import ServiceError
from castwell.app.core.requests import CallTools, Tool
from castwell.grammars.constraint import Constraint
from castwell.grammars.decoding.ends import Ends
from castwell.grammars.decoding.guide import Guide
from castwell.models.chat.prompt import ChatPrompt, TextPrompt, TokenizedPrompt, TokenPrompt
from castwell.models.chat.splitting import Splitter
from castwell.models.engine.generation import Generation
from castwell.models.engine.verification import PassOutputs, verify
from castwell.models.protocol import Budget, Sampling, Stopping
from castwell.models.sampling.drafter import Draft
from castwell.models.sampling.refusals import Contenders
from castwell.models.sampling.sampler import Sampler
from tests import templates
from tests.app.core.reciter import END, VOCABULARY, Reciter

QUESTION = {"role": "user", "content": "Go."}
MODEL = Reciter(templates.TAGGED_CALLS, context=600)
(COMMA,) = VOCABULARY.encode(b",")
AT_COMMA = Stopping(stop_tokens=(COMMA,))
DIGITS = Constraint("regex", r"\d,\d(,\d|z)*")


@pytest.mark.parametrize("sampling", [Sampling(), Sampling(temperature=1, top_k=1)])
@pytest.mark.parametrize(
    ("fields", "text", "finish_reason", "stop_reason"),
    [
        ({}, "1,2,3", "stop", None),
        ({"stopping": Stopping(ignore_eos=True)}, "1,2,34z", "length", None),
        ({"stopping": Stopping(min_new_tokens=5)}, "1,2,3", "stop", None),
        ({"stopping": Stopping(min_new_tokens=6), "stop": ("z",)}, "1,2,3z", "stop", "z"),
        ({"stopping": Stopping(min_new_tokens=2), "stop": (",",)}, "1,2", "stop", ","),
        ({"stopping": AT_COMMA}, "1", "stop", COMMA),
        ({"stopping": Stopping(False, 2, (COMMA,))}, "1zzzzzzz", "length", None),
        ({"constraint": DIGITS, "stopping": AT_COMMA}, "1,2", "stop", COMMA),
        ({"constraint": DIGITS, "stopping": Stopping(True)}, "1,2,3zzz", "length", None),
        (
            {"constraint": Constraint("regex", "1,2?"), "stopping": Stopping(True, 7)},
            "1,2",
            "stop",
            None,
        ),
        ({"constraint": Constraint("regex", "1x?"), "stopping": AT_COMMA}, "1", "stop", COMMA),
    ],
)
async def test_where_a_text_ends(recite, sampling, fields, text, finish_reason, stop_reason):
    prompt = TextPrompt("1,2,")  # which has the drafter guess the stop token
    answer = await recite(
        MODEL, f"1,2,1,2,3{END}4", prompt, sampling=sampling, budget=Budget(8), **fields
    )
    assert answer.done.text == text
    assert (answer.done.finish_reason, answer.stop_reason) == (finish_reason, stop_reason)


async def test_a_call_ends_a_text_that_is_too_short_and_is_no_stop_reason(recite):
    tools = [Tool("f", "", {"properties": {}})]
    prompt = MODEL.render([QUESTION], tools, add_generation_prompt=True)
    text = f"{prompt}So.<issue_start>f<issue_comment>{{}}{END}"
    fields = {"method": CallTools(tools), "stopping": Stopping(min_new_tokens=99)}
    answer = await recite(MODEL, text, ChatPrompt([QUESTION]), **fields)
    assert (answer.done.text, len(answer.calls), answer.stop_reason) == ("So.", 1, None)


async def test_max_tokens_is_capped_at_the_context(recite):
    prompt = TokenPrompt([COMMA] * 598)
    answer = await recite(MODEL, "," * 598 + "123", prompt, budget=Budget(10**9))
    assert (answer.done.text, answer.done.finish_reason) == ("12", "length")


@pytest.mark.parametrize("max_tokens", [None, 10**9])
async def test_a_thought_leaves_some_of_the_context_for_the_answer(recite, max_tokens):
    model = Reciter(templates.XML_CALLS, context=80)
    answer = await recite(model, "", ChatPrompt([QUESTION]), budget=Budget(max_tokens))
    assert (len(answer.reasoning), len(answer.done.text)) == (20, 19)


@pytest.mark.parametrize(
    ("prompt", "stopping", "code", "param"),
    [
        (TokenPrompt([COMMA] * 600), Stopping(), "context_length_exceeded", "prompt"),
        (TokenPrompt([VOCABULARY.size]), Stopping(), "invalid_request", "prompt"),
        (TokenPrompt([]), Stopping(), "invalid_request", "prompt"),
        (TextPrompt("a"), Stopping(stop_tokens=(999,)), "invalid_request", "stop_token_ids"),
        (TextPrompt("a"), Stopping(min_new_tokens=10), "invalid_request", "min_tokens"),
    ],
)
async def test_refusals(recite, prompt, stopping, code, param):
    with pytest.raises(ServiceError) as refusal:
        await recite(MODEL, "", prompt, stopping=stopping, budget=Budget(9))
    assert (refusal.value.code, refusal.value.param) == (code, param)


def test_a_devices_samples_are_held_to_min_tokens_too():
    """The device knows nothing of it, and with `top_k` has left only the end token."""
    (end,) = VOCABULARY.end_tokens
    logits = np.zeros(VOCABULARY.size, np.float32)
    logits[[end, COMMA]] = 9, 8
    guide = Guide(None, VOCABULARY, 9, ends=Ends(min_new_tokens=2))
    sampler = Sampler(Sampling(temperature=1, top_k=1), Sampling(), [], VOCABULARY.size)
    prompt = TokenizedPrompt([COMMA], b",")
    generation = Generation(tokens=[COMMA], id="", prompt=prompt, guide=guide, sampler=sampler)
    contenders = Contenders([end, COMMA], [9, 8])
    outputs = PassOutputs(lambda *_: logits.copy(), [[end]], lambda _: contenders)
    while not generation.is_finished:
        verify(generation, Draft.of_known_tokens([], guide.output.cursor), None, outputs, 0)
    assert (guide.output.text, guide.chose_to_end) == (b",,", True)


def test_a_max_tokens_beyond_the_context_does_not_change_a_documents_parts():
    prompt = ChatPrompt(document="A sentence. " * 99)
    parts = Splitter(MODEL.renderer, prompt, 10**9).parts()
    assert len(parts) > 1
    assert parts == Splitter(MODEL.renderer, prompt, None).parts()
