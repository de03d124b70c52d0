"""Grammars that callers can ask for by name."""

from functools import cache
from pathlib import Path
from typing import Literal

BundledName = Literal["json", "csv", "arithmetic", "sql-select"]


@cache
def bundled_grammar(name: BundledName) -> str:
    return Path(__file__).with_name(f"{name}.gbnf").read_text(encoding="utf-8")
