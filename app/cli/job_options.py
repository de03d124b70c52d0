"""The options that the commands for files share, and what is made of them."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from castwell.app.cli.options import (
    EXISTING_FILE,
    POSITIVE,
    api_key_option,
    checked_locale,
    setting,
)
from castwell.app.cli.serve import local_settings
from castwell.app.client.transport import Transport
from castwell.models.adapter_folder import WEIGHTS_FILE, read_config
from castwell.models.errors import StartError

if TYPE_CHECKING:
    from pydantic import BaseModel

    from castwell.app.records.labelled.reading import Reading
    from castwell.app.records.tasks import ExtractTask

TEXT_COLUMN = "text"

_Decorator = Callable[[Any], Any]

READING = [
    click.option("--schema", help="A JSON Schema file, or module:Model.", required=True),
    click.option(
        "--locale", help="How to read 03/04/2024 or 1.250, such as en-GB.", callback=checked_locale
    ),
    click.option(
        "--encoding", help="Of the files, such as cp1252.", default="UTF-8", show_default=True
    ),
    click.option("--header-line", help="The line of a table's header, if in doubt.", type=POSITIVE),
    click.option("--sheet", help="The sheet of a workbook, if in doubt."),
]
EXTRACTION = [
    click.option("--text", "column", help=f"A table's column to read.  [default: {TEXT_COLUMN}]"),
    click.option("--instruction", help="Instead of the schema's description."),
]
EXAMPLES = click.option(
    "--examples",
    help="A labelled file. The model is shown the rows nearest to each text.",
    type=EXISTING_FILE,
)
ASKING = [
    setting(
        "--url",
        "A running Castwell. Without it, the model is started here, under the CASTWELL_* settings.",
    ),
    api_key_option,
    click.option("--model", help="The model to start, instead of --url."),
    click.option("--lora", help="An adapter's folder or, with --url, its name on that server."),
    click.option("--max-model-len", help="That model's context, in tokens.", type=POSITIVE),
    click.option(
        "--max-tokens",
        help="For each answer. A longer one is closed early, and marked.",
        type=POSITIVE,
    ),
    click.option("--temperature", default=0.0, show_default=True, type=click.FloatRange(0, 100)),
]


def options(*decorators: _Decorator) -> _Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def checked_schema(options: dict[str, Any]) -> tuple[Any, type[BaseModel] | None]:
    from castwell.app.api.schema_files import load_schema

    try:
        return load_schema(options["schema"])
    except Exception as error:  # importing a module can raise anything
        raise click.BadParameter(str(error), param_hint="--schema") from None


def reading(options: dict[str, Any]) -> Reading:
    from castwell.app.records.labelled.reading import Reading

    others = (options[name] for name in ("encoding", "header_line", "sheet", "locale"))
    return Reading(options["column"] or TEXT_COLUMN, *others)


def request_fields(options: dict[str, Any]) -> dict[str, Any]:
    """A version 1 job's digest has these in the command line's order, and no absent locale."""
    fields = {name: options[name] for name in options if name in ("max_tokens", "temperature")}
    for name in ("locale", "instruction"):
        if options.get(name):
            fields[name] = options[name]
    if options["url"] and options["lora"]:
        fields["model"] = options["lora"]
    return fields


def adapter_identity(options: dict[str, Any]) -> list[str]:
    """A job does not go on with an adapter that has been tuned again."""
    from castwell.app.records.journal import digest_of

    if options["url"] or not options["lora"]:
        return []
    _base_model(options["lora"])
    return [digest_of(Path(options["lora"], WEIGHTS_FILE))]


def extract_task(
    schema: Any, model: type[BaseModel] | None, options: dict[str, Any], skips_same_text: bool
) -> ExtractTask:
    from castwell.app.records.labelled.reading import read_labelled
    from castwell.app.records.labelled.showing import JobExamples
    from castwell.app.records.tasks import ExtractTask

    min_confidence = options.get("min_confidence")
    identity: list[Any] = [*adapter_identity(options), *filter(None, [min_confidence])]
    examples = None
    if options["examples"]:
        # The other options are about the input, which may be another kind of file.
        how = reading(options)._replace(header_line=None, sheet=None)
        rows = read_labelled(options["examples"], schema, how).examples
        examples = JobExamples(rows, schema, how.locale, skips_same_text)
        identity.append(hashlib.sha256(msgspec.json.encode(rows)).hexdigest())
    column = options["column"] or TEXT_COLUMN
    fields = request_fields(options)
    task = ExtractTask(schema, model, fields, column, options["encoding"], examples, min_confidence)
    task.options += identity
    return task


def transport(options: dict[str, Any]) -> Transport:
    if options["url"]:
        from castwell.app.client.remote import RemoteTransport

        if options["model"]:
            raise click.UsageError(
                "--model is for a model that is started here; --lora names a server's adapter"
            )
        if options["max_model_len"]:
            raise click.UsageError("--max-model-len is for a model that is started here")
        return RemoteTransport(options["url"], options["api_key"])
    from castwell.app.client.local import LocalTransport

    adapter = options["lora"]
    model = options["model"] or (adapter and _base_model(adapter))
    settings = local_settings(
        model=model, max_model_len=options["max_model_len"], merged_lora=adapter
    )
    return LocalTransport(settings)


def _base_model(adapter: str) -> str | None:
    try:
        return read_config(adapter).base_model_name_or_path
    except StartError as error:
        raise click.BadParameter(str(error), param_hint="--lora") from None
