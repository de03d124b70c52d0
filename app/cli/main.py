"""The `castwell` command."""

import asyncio
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import click

from castwell.app.core.settings import Settings
from castwell.grammars.engines import EngineName
from castwell.models.protocol import WorkerSettings

_POSITIVE = click.IntRange(min=1)
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_ABOVE_ZERO = click.FloatRange(min=0, min_open=True)


def _option(name: str, description: str, **details: Any) -> Callable[[Any], Any]:
    variable = "CASTWELL_" + name.partition("/")[0].removeprefix("--").replace("-", "_").upper()
    return click.option(
        name, help=description, envvar=variable, show_envvar=True, show_default=True, **details
    )


@click.group()
@click.version_option(package_name="castwell")
def main() -> None:
    """Make a language model answer in a JSON Schema, a regex or a grammar."""


@main.command()
@_option(
    "--model",
    "A Hugging Face model's name, or a folder.",
    default="HuggingFaceTB/SmolLM2-360M-Instruct",
)
@_option("--served-model-name", "The name that clients give, if not the model's own.")
@_option("--host", "The address to listen on.", default="127.0.0.1")
@_option(
    "--port",
    "The port to listen on; 0 takes a free one.",
    default=8000,
    type=click.IntRange(0, 65535),
)
@_option(
    "--api-key",
    "A key that callers must send as a bearer token. Repeat it for several.",
    multiple=True,
)
@_option("--api-key-file", "A file of keys, one to a line.", type=_FILE)
@_option("--no-auth", "Listen beyond loopback without a key.", is_flag=True)
@_option(
    "--allowed-host",
    "A name, besides loopback's, by which a server without a key is called.",
    multiple=True,
)
@_option(
    "--endpoint", "NAME=module:Model or NAME=schema.json adds /generate/json/NAME.", multiple=True
)
@_option(
    "--device",
    "cpu, cuda:N, or several with commas for a worker on each. auto prefers CUDA.",
    default="auto",
)
@_option(
    "--dtype",
    "auto takes what the device is fast at.",
    default="auto",
    type=click.Choice(["auto", "float32", "bfloat16", "float16"]),
)
@_option("--quantize", "Trade some accuracy for speed and memory.", type=click.Choice(["int8"]))
@_option(
    "--max-model-len",
    "The most tokens in a prompt and its answer, if not the model's limit.",
    type=_POSITIVE,
)
@_option(
    "--gpu-memory-utilization",
    "The share of the GPU's memory to fill.",
    default=0.9,
    type=click.FloatRange(0, 1, min_open=True),
)
@_option(
    "--kv-cache-mb",
    "The size of the KV cache. On a CPU the default is 512, or one full context.",
    type=_ABOVE_ZERO,
)
@_option("--chat-template", "A Jinja template, or the path of one, to use instead of the model's.")
@_option("--trust-remote-code", "Run code from the model's repository.", is_flag=True)
@_option(
    "--threads",
    "Threads for the forward pass on a CPU, if not one for each usable core.",
    type=_POSITIVE,
)
@_option("--max-num-seqs", "The most requests in one batch.", default=128, type=_POSITIVE)
@_option(
    "--max-queue",
    "The most requests that wait beyond those.",
    default=1024,
    type=click.IntRange(min=0),
)
@_option(
    "--request-timeout",
    "Seconds in which a request must be answered.",
    default=600,
    type=_ABOVE_ZERO,
)
@_option(
    "--hang-seconds",
    "A worker that is silent this long is replaced.",
    default=120,
    type=click.FloatRange(2),
)
@_option(
    "--drain-seconds",
    "How long running requests get after SIGTERM.",
    default=30,
    type=click.FloatRange(0),
)
@_option("--max-body-bytes", "The size limit of a request.", default=8 << 20, type=_POSITIVE)
@_option(
    "--grammar-cache-mb",
    "The size of the cache of compiled constraints.",
    default=128,
    type=_ABOVE_ZERO,
)
@_option("--engine", "Use only this grammar engine.", type=click.Choice(get_args(EngineName)))
@_option("--drafts/--no-drafts", "Verify several guessed tokens in each pass.", default=True)
@_option(
    "--describe-schema/--no-describe-schema",
    "The default for `describe_schema` on all routes.",
    default=None,
)
@_option("--extra-keys/--no-extra-keys", "The default for `extra_keys`.", default=False)
@_option(
    "--on-length",
    "The default for `on_length`.",
    default="error",
    type=click.Choice(["error", "close"]),
)
def serve(**options: Any) -> None:
    """Serve a model over HTTP."""
    from castwell.app.http import server

    server.serve(_settings(options))


def settings_from_environment(**overrides: Any) -> Settings:
    return _settings(serve.make_context("serve", []).params | overrides)


def _settings(options: dict[str, Any]) -> Settings:
    from castwell.app.http import access

    options["endpoints"] = options.pop("endpoint")
    keys = list(options.pop("api_key"))
    if file := options.pop("api_key_file"):
        keys += (listed := file.read_text(encoding="utf-8-sig").split())
        if not listed:
            raise click.BadParameter("it holds no key", param_hint="--api-key-file")
    options["api_keys"] = tuple(dict.fromkeys(filter(None, keys)))
    options["allowed_hosts"] = options.pop("allowed_host")
    if not (options.pop("no_auth") or options["api_keys"] or access.is_loopback(options["host"])):
        raise click.UsageError(
            f"anyone who can reach {options['host']} could use the server: give --api-key or --no-auth"
        )
    options["served_model_name"] = options["served_model_name"] or options["model"]
    if (template := options["chat_template"]) and "{" not in template:
        try:
            options["chat_template"] = Path(template).read_text(encoding="utf-8")
        except OSError as error:
            raise click.BadParameter(str(error), param_hint="--chat-template") from None
    worker = WorkerSettings(
        **{name: options.pop(name) for name in WorkerSettings.__struct_fields__ if name in options}
    )
    return Settings(worker, **options)


@main.command()
@click.argument("workload", required=False, type=_FILE)
@_option("--url", "An OpenAI-compatible server.", default="http://127.0.0.1:8000")
@_option("--api-key", "The server's key, if it has one.")
@click.option(
    "--clients", help="Requests at a time.", default=16, show_default=True, type=_POSITIVE
)
@click.option("--requests", help="Time only this many rows.", type=_POSITIVE)
@click.option(
    "--skip",
    help="Rows to pass over: a server is faster on prompts it has seen.",
    default=0,
    type=int,
)
@click.option(
    "--stream/--no-stream",
    help="Streaming is what shows the time to the first token.",
    default=True,
)
def bench(workload: Path | None, requests: int | None, skip: int, **options: Any) -> None:
    """Time a server on WORKLOAD, a JSON Lines file, or on a small bundled one."""
    from castwell.app.cli import bench

    rows = bench.read_workload(workload or Path(__file__).with_name("sample_workload.jsonl"))[
        skip:
    ][:requests]
    click.echo(json.dumps(asyncio.run(bench.measure(rows, **options)), indent=2))


@main.command()
@click.argument("source", metavar="INPUT", type=_FILE)
@click.option("--schema", help="A JSON Schema file.", required=True, type=_FILE)
@click.option(
    "--prompt", help="With each {column} to fill in. Write a brace itself twice.", required=True
)
@click.option(
    "--output",
    help="A .csv or .jsonl file.",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
)
@_option(
    "--url",
    "A running Castwell. Without it, the model is started here, under the CASTWELL_* settings.",
)
@_option("--api-key", "The server's key, if it has one.")
@click.option("--model", help="The model to start, if there is no --url.")
@click.option(
    "--max-tokens",
    help="For each row. A longer answer is closed early, and marked.",
    type=_POSITIVE,
)
@click.option("--temperature", default=0.0, show_default=True, type=click.FloatRange(0, 100))
@click.option("--encoding", help="Of INPUT, such as cp1252.", default="UTF-8", show_default=True)
@click.option("--header-line", help="The line of a CSV file's header, if in doubt.", type=_POSITIVE)
def batch(model: str | None, url: str | None, api_key: str | None, **options: Any) -> None:
    """Turn each row of INPUT into a record. Run it again to resume.

    INPUT is a file or a pipe with CSV, JSON Lines or a JSON array.
    The exit status is 3 if some rows were bad, failed or closed early.
    """
    from castwell.app.cli import clients
    from castwell.app.records import job

    in_process = {"host": "127.0.0.1", "api_key": (), "api_key_file": None} | (
        {"model": model} if model else {}
    )
    connect = (
        clients.remote(url, api_key)
        if url
        else clients.local(settings_from_environment(**in_process))
    )
    raise SystemExit(job.run(connect, **options))
