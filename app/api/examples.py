"""The `examples` field."""

from dataclasses import replace
from typing import Annotated, Any

import msgspec
from pydantic import AfterValidator, Field

from castwell.app.api import limits
from castwell.app.api.bodies import Body
from castwell.app.api.errors import StatusError
from castwell.app.api.parsing import count_values
from castwell.app.core.learning.examples import MAX_RECORD_BYTES, Example, Examples
from castwell.app.core.requests import Request


def _within_limits(value: Any) -> Any:
    json = msgspec.json.encode(value)
    if len(json) > MAX_RECORD_BYTES:
        raise ValueError(f"it has more than {MAX_RECORD_BYTES:,} bytes")
    try:
        count_values(json, max_depth=limits.EXAMPLE_NESTING)
    except StatusError:
        raise ValueError(f"it is nested more than {limits.EXAMPLE_NESTING} deep") from None
    return value


class LabelledRow(Body):
    text: str = Field(min_length=1, max_length=limits.EXAMPLE_CHARACTERS, description="A document.")
    value: Annotated[Any, AfterValidator(_within_limits)] = Field(description="Its right record.")


class ExampleFields(Body):
    examples: Annotated[list[LabelledRow], limits.items(limits.EXAMPLES)] | None = Field(
        None, description="Labelled rows. The model is shown those nearest to the input."
    )

    def with_examples(self, request: Request) -> Request:
        if not self.examples:
            return request
        rows = [Example(row.text, row.value) for row in self.examples]
        return replace(request, examples=Examples(rows))
