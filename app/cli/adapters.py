"""The option `--lora`, in vLLM's spellings too."""

import click
import msgspec

LORA_MODULES = "--lora-modules"


class _Module(msgspec.Struct):
    name: str
    path: str


class TakingSeveralAdapters(click.Command):
    """vLLM takes several values after one flag, which click cannot."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spread: list[str] = []
        for argument in args:
            if spread[-2:-1] == [LORA_MODULES] and not argument.startswith("-"):
                spread.append(LORA_MODULES)
            spread.append(argument)
        return super().parse_args(ctx, spread)


def adapter_folders(_context: click.Context, _option: object, values: list[str]) -> dict[str, str]:
    folders: dict[str, str] = {}
    for name, folder in map(_name_and_folder, values):
        if name in folders:
            raise click.BadParameter(f"two adapters have the name {name}")
        folders[name] = folder
    return folders


def _name_and_folder(value: str) -> tuple[str, str]:
    name, _, folder = value.partition("=")
    if value.startswith("{"):
        try:
            name, folder = msgspec.structs.astuple(msgspec.json.decode(value, type=_Module))
        except msgspec.DecodeError as error:
            raise click.BadParameter(str(error)) from None
    if not (name and folder):
        raise click.BadParameter(f"expected NAME=DIR, and not {value}")
    return name, folder
