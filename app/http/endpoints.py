"""Typed endpoints: a route of its own for each pydantic model or schema file that `--endpoint` names."""

import asyncio
import importlib
import inspect
import re
import sys
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import click
import msgspec
from litestar import Response, post
from litestar.handlers import HTTPRouteHandler
from pydantic import BaseModel, ValidationError

from castwell.app.core.answer import Answer, Part, Turn
from castwell.app.core.service import Service
from castwell.app.http.bodies import reseeded, schema_constraint, with_instruction
from castwell.app.http.errors import ERROR_RESPONSES, ApiError
from castwell.app.http.native import JsonFields, respond
from castwell.app.http.requests import HttpRequest
from castwell.models.protocol import Generate

_ATTEMPTS = 4
_RETRY_TEMPERATURE = 0.8
_OUR_PACKAGES = ("app", "models", "grammars")


class Endpoint(NamedTuple):
    name: str
    title: str
    schema: dict[str, Any]
    model: type[BaseModel] | None


def load_endpoint(option: str) -> Endpoint:
    name, _, source = option.partition("=")
    try:
        if not re.fullmatch(r"[\w-]+", name) or not source:
            raise ValueError("expected NAME=module:Model or NAME=schema.json")
        if Path(source).is_file() or ":" not in source:
            schema = msgspec.json.decode(
                Path(source).read_text(encoding="utf-8-sig"), type=dict[str, Any]
            )
            return Endpoint(name, name, schema, None)
        model = getattr(_import_callers(source.partition(":")[0]), source.partition(":")[2])
        if not (inspect.isclass(model) and issubclass(model, BaseModel)):
            raise TypeError("it is not a pydantic model")
        return Endpoint(name, model.__name__, model.model_json_schema(), model)
    except Exception as error:  # importing a module can raise anything
        raise click.BadParameter(f"{option}: {error}", param_hint="--endpoint") from None


def _import_callers(module: str) -> Any:
    """Import from the working folder, where `app` and `models` may well be the caller's own."""

    def take_out() -> dict[str, Any]:
        return {
            name: sys.modules.pop(name)
            for name in list(sys.modules)
            if name.partition(".")[0] in _OUR_PACKAGES
        }

    ours = take_out()
    sys.path.insert(0, str(Path.cwd()))
    try:
        return importlib.import_module(module)
    finally:
        sys.path.append(sys.path.pop(0))
        take_out()
        sys.modules.update(ours)


async def check_endpoints(service: Service, endpoints: Sequence[Endpoint]) -> None:
    """Compile each schema, so that one which cannot be enforced stops the start."""
    for endpoint in endpoints:
        try:
            await service.precompile(
                schema_constraint(endpoint.schema, service.settings.extra_keys)
            )
        except ApiError as error:
            raise click.ClickException(f"--endpoint {endpoint.name}: {error}") from None


def route_for(endpoint: Endpoint) -> HTTPRouteHandler:
    instruction = endpoint.schema.get("description")

    @post(
        f"/generate/json/{endpoint.name}",
        status_code=200,
        responses=ERROR_RESPONSES,
        description=instruction,
    )
    async def generate_typed(
        request: HttpRequest, data: JsonFields, service: Service
    ) -> Response[Any]:
        def translate() -> Generate:
            prompt = data.conversation()
            if instruction and not isinstance(prompt, str):
                prompt = with_instruction(prompt, str(instruction))
            constraint = schema_constraint(
                endpoint.schema, data.allows_extra_keys(service.settings)
            )
            return data.request(prompt, constraint, service.settings, describe=True)

        generate = await request.compute(translate)
        generate.confidence = data.confidence

        async def validated(model: type[BaseModel]) -> AsyncIterator[Part]:
            """A stream gets nothing until an attempt has passed, since text is never retracted."""
            for number in range(_ATTEMPTS):
                attempt = reseeded(generate, number)
                if number:
                    warmer = max(generate.sampling.temperature or 0, _RETRY_TEMPERATURE)
                    attempt.sampling = msgspec.structs.replace(attempt.sampling, temperature=warmer)
                parts = [
                    p
                    async for p in Turn(
                        service, request, attempt, None, data.max_reasoning_tokens
                    ).answer()
                ]
                try:
                    await asyncio.to_thread(
                        model.model_validate_json, cast(Answer, parts[-1]).done.text
                    )
                except ValidationError as error:
                    causes = "; ".join(
                        f"/{'/'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()
                    )
                else:
                    for part in parts:
                        yield part
                    return
            raise ApiError(
                "no_conforming_text",
                f"{endpoint.title} refused {_ATTEMPTS} answers, the last for {causes}",
            )

        turn = Turn(service, request, generate, None, data.max_reasoning_tokens)
        return await respond(
            generate, validated(endpoint.model) if endpoint.model else turn.answer()
        )

    return generate_typed


def add_types(document: dict[str, Any], endpoint: Endpoint) -> None:
    """Type the endpoint's `value` in an OpenAPI document."""
    components = document["components"]["schemas"]
    name = re.sub(
        r"[^\w.-]", "_", endpoint.title, flags=re.ASCII
    )  # as OpenAPI demands; a generic model has brackets
    while name in components:  # one of the server's own, or another endpoint's
        name = f"{name}_"
    path = f"#/components/schemas/{name}"
    text = re.sub(
        r'"\$ref":"#(?=[/"])',
        lambda _: f'"$ref":"{path}',
        msgspec.json.encode(endpoint.schema).decode(),
    )
    components[name] = msgspec.json.decode(text)
    typed = {
        "allOf": [
            {"$ref": "#/components/schemas/GenerateReply"},
            {"properties": {"value": {"$ref": path}}},
        ]
    }
    replies = document["paths"][f"/generate/json/{endpoint.name}"]["post"]["responses"]
    replies["200"] = {
        "description": endpoint.title,
        "content": {"application/json": {"schema": typed}},
    }
