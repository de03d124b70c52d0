"""`castwell serve`, whose options are also the settings of every other way to start a model."""

from pathlib import Path
from typing import Any, get_args

import click

from castwell.app.cli.adapters import LORA_MODULES, TakingSeveralAdapters, adapter_folders
from castwell.app.cli.options import ABOVE_ZERO, EXISTING_FILE, POSITIVE, checked_locale, setting
from castwell.app.core.learning.examples import Example
from castwell.app.core.settings import Settings
from castwell.grammars.engines import EngineName
from castwell.models.errors import StartError
from castwell.models.protocol import Dtype, OnLength, Quantization, WorkerSettings

_DEFAULTS = Settings()
_WORKER = _DEFAULTS.worker
_LOCAL_TIMEOUT_SECONDS = 24 * 3600
_FOR_SERVERS = (
    "api_key",
    "api_key_file",
    "no_auth",
    "allowed_host",
    "endpoint",
    "examples",
    "lora",
)


@click.command(cls=TakingSeveralAdapters)
@setting("--model", "A Hugging Face model's name, or a folder.", default=_WORKER.model)
@setting("--served-model-name", "The name that clients give, if not the model's own.")
@setting("--host", "The address to listen on.", default=_DEFAULTS.host)
@setting(
    "--port",
    "The port to listen on; 0 takes a free one.",
    default=_DEFAULTS.port,
    type=click.IntRange(0, 65535),
)
@setting(
    "--api-key",
    "A key that callers must send, as a bearer token or in X-Api-Key. Repeat it for several.",
    multiple=True,
)
@setting("--api-key-file", "A file of keys, one to a line.", type=EXISTING_FILE)
@setting("--no-auth", "Listen beyond loopback without a key.", is_flag=True)
@setting(
    "--allowed-host",
    "A name, besides loopback's, by which a server without a key is called.",
    multiple=True,
)
@setting(
    "--endpoint", "NAME=module:Model or NAME=schema.json adds /generate/json/NAME.", multiple=True
)
@setting(
    "--examples",
    "NAME=FILE shows that endpoint's model the labelled rows nearest to each prompt.",
    multiple=True,
)
@setting(
    "--lora",
    "NAME=DIR adds an adapter, which a request picks by `model`. Repeat it for several.",
    aliases=[LORA_MODULES],
    multiple=True,
    callback=adapter_folders,
)
@setting(
    "--device",
    "cpu, cuda, cuda:N, or several with commas for a worker on each. auto prefers CUDA, and warns"
    " if it cannot use a card.",
    default=_WORKER.device,
)
@setting(
    "--dtype",
    "auto takes what the device is fast at.",
    default=_WORKER.dtype,
    type=click.Choice(get_args(Dtype)),
)
@setting(
    "--quantize",
    "Trade some accuracy for speed and memory.",
    type=click.Choice(get_args(Quantization)),
)
@setting(
    "--max-model-len",
    "The most tokens in a prompt and its answer, if not the model's limit.",
    type=POSITIVE,
)
@setting(
    "--gpu-memory-utilization",
    "The share of the GPU's memory to fill.",
    default=_WORKER.gpu_memory_utilization,
    type=click.FloatRange(0, 1, min_open=True),
)
@setting(
    "--kv-cache-mb",
    "The size of the KV cache, with any recurrent state. On a CPU the default is 512, or one full"
    " context, and room for the state.",
    type=ABOVE_ZERO,
)
@setting("--chat-template", "A Jinja template, or the path of one, to use instead of the model's.")
@setting("--trust-remote-code", "Run code from the model's repository.", is_flag=True)
@setting(
    "--threads",
    "Threads for the forward pass on a CPU, if not one for each usable core.",
    type=POSITIVE,
)
@setting(
    "--max-num-seqs", "The most requests in one batch.", default=_WORKER.max_num_seqs, type=POSITIVE
)
@setting(
    "--max-queue",
    "The most requests that wait beyond those.",
    default=_DEFAULTS.max_queue,
    type=click.IntRange(min=0),
)
@setting(
    "--request-timeout",
    "Seconds in which a request must be answered.",
    default=_DEFAULTS.request_timeout,
    type=ABOVE_ZERO,
)
@setting(
    "--hang-seconds",
    "A worker that is silent this long is replaced.",
    default=_DEFAULTS.hang_seconds,
    type=click.FloatRange(min=2),
)
@setting(
    "--drain-seconds",
    "How long running requests get after SIGTERM.",
    default=_DEFAULTS.drain_seconds,
    type=click.FloatRange(min=0),
)
@setting(
    "--max-body-bytes",
    "The size limit of a request.",
    default=_DEFAULTS.max_body_bytes,
    type=POSITIVE,
)
@setting(
    "--grammar-cache-mb",
    "The size of the cache of compiled constraints.",
    default=_WORKER.grammar_cache_mb,
    type=ABOVE_ZERO,
)
@setting(
    "--engine",
    "Use only this grammar engine; `cursor` uses none.",
    type=click.Choice(get_args(EngineName)),
)
@setting(
    "--drafts/--no-drafts",
    "Speculative decoding: verify several guessed tokens in each pass.",
    default=_WORKER.drafts,
)
@setting(
    "--describe-schema/--no-describe-schema",
    "The default for `describe_schema`.",
    default=_DEFAULTS.describe_schema,
)
@setting(
    "--extra-keys/--no-extra-keys", "The default for `extra_keys`.", default=_DEFAULTS.extra_keys
)
@setting(
    "--convert-values/--no-convert-values",
    "The default for `convert_values`.",
    default=_DEFAULTS.convert_values,
)
@setting("--locale", "The default for `locale`, such as en-GB.", callback=checked_locale)
@setting(
    "--on-length",
    "The default for `on_length`.",
    default=_DEFAULTS.on_length,
    type=click.Choice(get_args(OnLength)),
)
def serve(**options: Any) -> None:
    """Serve a model over HTTP."""
    from castwell.app.http import server

    try:
        server.serve(_server_settings(**options))
    except StartError as error:
        raise click.ClickException(str(error)) from None


def settings_from_environment(host: str) -> Settings:
    """Return the settings of a server that something else makes reachable at `host`."""
    options = _options_from_environment()
    options["host"] = host
    return _server_settings(**options)


def local_settings(**given: Any) -> Settings:
    """Return the settings of a model that only this process calls. None changes nothing."""
    options = _options_from_environment()
    for name in _FOR_SERVERS:
        del options[name]
    # No other caller needs protecting, and long documents wait their turn on a slow machine.
    options["request_timeout"] = max(options["request_timeout"], _LOCAL_TIMEOUT_SECONDS)
    return _settings(options | {name: value for name, value in given.items() if value})


def _options_from_environment() -> dict[str, Any]:
    return serve.make_context("serve", []).params


def _server_settings(
    api_key: tuple[str, ...],
    api_key_file: Path | None,
    no_auth: bool,
    allowed_host: tuple[str, ...],
    endpoint: tuple[str, ...],
    examples: tuple[str, ...],
    **options: Any,
) -> Settings:
    from castwell.app.http.access import is_loopback

    keys = [*api_key, *_read_keys(api_key_file)]
    options["api_keys"] = tuple(dict.fromkeys(filter(None, keys)))
    options["allowed_hosts"] = allowed_host
    options["endpoints"] = endpoint
    options["examples"] = dict(
        _read_examples(each, endpoint, options["locale"]) for each in examples
    )
    settings = _settings(options)
    if not (settings.api_keys or no_auth or is_loopback(settings.host)):
        danger = f"anyone who can reach {settings.host} could use the server"
        raise click.UsageError(f"{danger}: give --api-key or --no-auth")
    return settings


def _settings(options: dict[str, Any]) -> Settings:
    options["chat_template"] = _read_template(options["chat_template"])
    names = options.keys() & WorkerSettings.__struct_fields__
    worker = WorkerSettings(**{name: options.pop(name) for name in names})
    return Settings(worker, **options)


def _read_examples(
    option: str, endpoints: tuple[str, ...], locale: str | None
) -> tuple[str, list[Example]]:
    from castwell.app.http.endpoints import load_endpoint
    from castwell.app.records.labelled.reading import Reading, read_labelled

    name, _, file = option.partition("=")
    endpoint = next((each for each in endpoints if each.startswith(f"{name}=")), None)
    if endpoint is None or not Path(file).is_file():
        message = f"{option} is not NAME=FILE, with an --endpoint's name and a file that exists"
        raise click.BadParameter(message, param_hint="--examples")
    schema = load_endpoint(endpoint).schema
    return name, read_labelled(Path(file), schema, Reading(locale=locale)).examples


def _read_keys(path: Path | None) -> list[str]:
    if path is None:
        return []
    keys = path.read_text(encoding="utf-8-sig").split()
    if not keys:
        raise click.BadParameter("it holds no key", param_hint="--api-key-file")
    return keys


def _read_template(template_or_path: str | None) -> str | None:
    if not template_or_path or "{" in template_or_path:
        return template_or_path
    try:
        return Path(template_or_path).read_text(encoding="utf-8")
    except OSError as error:
        raise click.BadParameter(str(error), param_hint="--chat-template") from None
