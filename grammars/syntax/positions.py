"""Says where in a source a mistake is."""


def line_and_column(source: str, offset: int) -> str:
    lines = source[:offset].split("\n")
    return f"line {len(lines)}, column {len(lines[-1]) + 1}"
