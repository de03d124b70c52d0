"""The `examples` field."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from castwell.app.api import limits
from castwell.app.api.parsing import Body
from castwell.app.core.learning.examples import Example, Examples
from castwell.app.core.requests import Request


class LabelledRow(Body):
    text: str = Field(min_length=1, max_length=limits.EXAMPLE_CHARACTERS, description="A document.")
    value: Any = Field(description="Its right record.")


class ExampleFields(Body):
    examples: Annotated[list[LabelledRow], limits.items(limits.EXAMPLES)] | None = Field(
        None, description="Labelled rows. The model is shown those nearest to the input."
    )

    def with_examples(self, request: Request) -> Request:
        if not self.examples:
            return request
        rows = [Example(row.text, row.value) for row in self.examples]
        return replace(request, examples=Examples(rows))
