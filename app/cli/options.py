"""What the commands' options share."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

POSITIVE = click.IntRange(min=1)
ABOVE_ZERO = click.FloatRange(min=0, min_open=True)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def setting(
    flag: str, description: str, aliases: Sequence[str] = (), **details: Any
) -> Callable[[Any], Any]:
    """An option that is a variable too: `--max-queue` is CASTWELL_MAX_QUEUE."""
    name = flag.partition("/")[0].removeprefix("--")
    variable = "CASTWELL_" + name.replace("-", "_").upper()
    return click.option(
        flag,
        *aliases,
        help=description,
        envvar=variable,
        show_envvar=True,
        show_default=True,
        **details,
    )


def checked_locale(_context: click.Context, _option: object, name: str | None) -> str | None:
    from castwell.grammars.values.locales import locale_name

    try:
        return name and locale_name(name)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


api_key_option = setting("--api-key", "The server's key, if it has one.")
