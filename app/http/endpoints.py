"""Typed endpoints: a route for each pydantic model or schema file that `--endpoint` names."""

import re
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import msgspec
from litestar import Response, post
from litestar.handlers import HTTPRouteHandler
from pydantic import BaseModel

from castwell.app.api.constraints import ConstraintField
from castwell.app.api.native import JsonFields
from castwell.app.api.schema_files import find_fault, load_schema
from castwell.app.core.errors import ServiceError
from castwell.app.core.learning.examples import Example, Examples
from castwell.app.core.learning.quoting import find_quoting, free_fields
from castwell.app.core.requests import Caller, Request, Validate
from castwell.app.core.service import Service
from castwell.app.core.settings import Settings
from castwell.app.http.errors import ERROR_RESPONSES
from castwell.app.http.native import generate
from castwell.app.http.requests import HttpRequest
from castwell.models.errors import StartError
from castwell.models.protocol import Check, Checked


@dataclass(frozen=True)
class Endpoint:
    name: str
    schema: dict[str, Any]
    model: type[BaseModel] | None = None
    examples: Examples | None = None

    def taught_by(self, rows: list[Example], locale: str | None) -> Endpoint:
        free = free_fields(find_quoting(self.schema, rows, locale))
        examples = Examples(rows, free)
        examples.nearest("")  # makes the index, for which no request should wait
        return replace(self, examples=examples)

    @property
    def _path(self) -> str:
        return f"/generate/json/{self.name}"

    @property
    def _title(self) -> str:
        return self.model.__name__ if self.model else self.name

    @property
    def _constraint_field(self) -> ConstraintField:
        return ConstraintField("schema", "json", self.schema)

    async def compile(self, service: Service) -> None:
        """A schema that cannot be enforced stops the start."""
        check = Check(self._constraint_field.constraint(service.settings.extra_keys))
        try:
            with closing(service.queue.admit(Caller(), needed=0, wanted=0)) as group:
                await group.ask(check, Checked)
        except ServiceError as error:
            raise StartError(f"--endpoint {self.name}: {error}") from None

    def route(self) -> HTTPRouteHandler:
        description = self.schema.get("description")

        @post(self._path, status_code=200, responses=ERROR_RESPONSES, description=description)
        async def generate_typed(request: HttpRequest, data: JsonFields) -> Response[Any]:
            return await generate(request, partial(self._to_request, data))

        return generate_typed

    def _to_request(self, body: JsonFields, settings: Settings) -> Request:
        request = body.request_under(self._constraint_field, settings)
        instruction = self.schema.get("description")
        if instruction and not request.describe_schema:  # the schema's outline would have it
            request = request.with_instruction(str(instruction))
        if self.examples and not request.examples:
            request = replace(request, examples=self.examples)
        method = None
        if self.model:
            method = Validate(self._title, partial(find_fault, self.model))
        # The caller's body has no schema to blame.
        return replace(request, method=method, constraint_param=None)

    def add_types(self, document: dict[str, Any]) -> None:
        """Type the endpoint's `value` in an OpenAPI document."""
        components = document["components"]["schemas"]
        # OpenAPI allows only these characters, and a generic model's name has brackets.
        name = re.sub(r"[^\w.-]", "_", self._title, flags=re.ASCII)
        while name in components:  # one of the server's own, or another endpoint's
            name += "_"
        reference = f"#/components/schemas/{name}"
        text = msgspec.json.encode(self.schema).decode()
        text = re.sub(r'"\$ref":"#(?=[/"])', f'"$ref":"{reference}', text)
        components[name] = msgspec.json.decode(text)

        reply = {"$ref": "#/components/schemas/GenerateReply"}
        typed_reply = {"allOf": [reply, {"properties": {"value": {"$ref": reference}}}]}
        document["paths"][self._path]["post"]["responses"]["200"] = {
            "description": self._title,
            "content": {"application/json": {"schema": typed_reply}},
        }


def load_endpoint(option: str) -> Endpoint:
    name, _, source = option.partition("=")
    try:
        if not re.fullmatch(r"[\w-]+", name) or not source:
            raise ValueError("expected NAME=module:Model or NAME=schema.json")
        schema, model = load_schema(source)
        return Endpoint(name, msgspec.convert(schema, dict[str, Any]), model)
    except Exception as error:  # importing a module can raise anything
        raise StartError(f"--endpoint {option}: {error}") from None
