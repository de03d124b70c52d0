"""The body of `/extract`."""

from dataclasses import replace
from typing import Self

from pydantic import Field, model_validator

from castwell.app.api.constraints import ConstraintField, Schema
from castwell.app.api.data_urls import decode_data_url
from castwell.app.api.examples import ExampleFields
from castwell.app.api.fields import GenerationFields
from castwell.app.core.errors import ServiceError
from castwell.app.core.requests import Extract, Request
from castwell.app.core.settings import Settings
from castwell.app.documents.document import MAX_CHARACTERS


class ExtractRequest(ExampleFields, GenerationFields):
    json_schema: Schema = Field(alias="schema")
    instruction: str | None = Field(None, description="Instead of the schema's `description`.")
    text: str | None = Field(
        None, max_length=MAX_CHARACTERS, description="The document. A form feed ends a page."
    )
    file: str | None = Field(
        None, description="Instead of `text`, a `data:` URL of a PDF, DOCX, HTML, text or image."
    )
    temperature: float | None = Field(0, ge=0, le=100, description="0 takes the likeliest token.")
    confidence: bool = Field(True, description="It is given in any case.")

    @model_validator(mode="after")
    def _has_one_document(self) -> Self:
        if (self.text is None) == (self.file is None):
            raise ValueError("give exactly one of `text` and `file`")
        if self.text is not None and not self.text.strip():
            raise ValueError("`text` is empty")
        return self

    def to_request(self, settings: Settings) -> Request:
        field = ConstraintField("schema", "json", self.json_schema)
        method = Extract(self.text or "", instruction=self.instruction)
        if self.file is not None:
            method = Extract(*_decode_file(self.file), self.instruction)
        request = self.common_request([self.chat_prompt([])], field, settings)
        return self.with_examples(replace(request, method=method))


def _decode_file(url: str) -> tuple[bytes, str]:
    """Return the content and the media type."""
    try:
        return decode_data_url(url, example="application/pdf;base64,JVBE")
    except ValueError as error:
        raise ServiceError("invalid_request", f"`file` {error}", "file") from None
