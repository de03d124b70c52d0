"""What a body's messages become for a chat template."""

from castwell.app.core.labels import with_and_without_input
from castwell.app.core.settings import Settings
from castwell.app.http.openai.responses import ResponsesRequest
from tests.models.vision.tiny import image_part, noise


def prompt_for(*items):
    (prompt,) = ResponsesRequest(input=list(items)).to_request(Settings()).prompts
    return prompt


def text(words):
    return {"type": "text", "text": words}


def test_an_image_keeps_its_place_when_text_goes_before_it_and_is_no_part_of_a_blank_input():
    user = {"role": "user", "content": [text("a"), text("b"), image_part(noise(0)), text("c")]}
    prompt = prompt_for({"role": "system", "content": "Be brief."}, user)
    scored, blank = with_and_without_input(prompt, ["x", "y"], may_fold=True)
    (message,) = scored.messages
    assert message["content"][: message["images"][0]["offset"]] == "Be brief.\n\na\nb"
    assert blank.messages == [{"role": "user", "content": message["content"]}]


def test_past_reasoning_goes_with_the_call_after_it():
    prompt = prompt_for(
        {"role": "user", "content": "Go."},
        {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "Hm."}]},
        {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": [image_part(noise(0))]},
    )
    assert [each.get("reasoning_content") for each in prompt.messages] == [None, "Hm.", None]
    assert len(prompt.messages[-1]["images"]) == 1
