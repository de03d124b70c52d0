"""Reads `data:` URLs, the only kind that the server takes."""

import re
from base64 import b64decode
from urllib.parse import unquote_to_bytes

_HEAD = re.compile(r"data:(?P<media_type>[^,]{0,256}?)(?P<base64>;base64)?,", re.IGNORECASE)


def decode_data_url(url: str, example: str) -> tuple[bytes, str]:
    """Return the content and the media type. A ValueError's message goes on from a field's name."""
    head = _HEAD.match(url)
    if head is None:
        raise ValueError(f"must be a data: URL, as in data:{example}...; nothing is fetched")
    data = url[head.end() :]
    if not head["base64"]:
        return unquote_to_bytes(data), head["media_type"]
    try:
        return b64decode("".join(data.split()), validate=True), head["media_type"]
    except ValueError as error:
        raise ValueError(f"is not base64: {error}") from None
