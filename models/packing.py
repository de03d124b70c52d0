"""Puts a request on the wire, so that what a group's requests have in common is sent and held once.

Each field travels as JSON of its own, which unlike MessagePack holds any integer. It is decoded on
the tenant's thread, where a field that cannot be read fails only its own request.
"""

from functools import cache
from typing import Any, get_args

import msgspec

from castwell.models.protocol import Request, Submit

_SHARED_FIELDS = frozenset(["prompt", "constraint", "sampling", "stop", "grounding"])
_KINDS: dict[str, type[Request]] = {kind.__name__: kind for kind in get_args(Request)}

_Key = tuple[str, int]  # a field's name and its value's number


@cache
def _decoders(kind: type[Request]) -> dict[str, msgspec.json.Decoder[Any]]:
    return {field.name: msgspec.json.Decoder(field.type) for field in msgspec.structs.fields(kind)}


class Packer:
    """For one group and one worker process. A shared value must not change once it is packed."""

    def __init__(self, group: str, tenant: int, adapter: int) -> None:
        self._group = group
        self._tenant = tenant
        self._adapter = adapter
        self._sent: dict[_Key, object] = {}  # keeping the values keeps their ids apart

    def pack(self, request_id: str, request: Request) -> Submit:
        kind = type(request).__name__
        submit = Submit(request_id, self._group, self._tenant, self._adapter, kind, {}, {})
        newly_sent = {}
        for name, value in msgspec.structs.asdict(request).items():
            if name in _SHARED_FIELDS:
                submit.shared[name] = id(value)
                if (name, id(value)) in self._sent:
                    continue
                newly_sent[name, id(value)] = value
            submit.values[name] = msgspec.json.encode(value)
        self._sent.update(newly_sent)  # only now, as encoding may have failed
        return submit


class Unpacker:
    """For one group. Requests that shared a value when they were packed share one here too."""

    def __init__(self) -> None:
        self._undecoded: dict[_Key, bytes] = {}
        self._decoded: dict[_Key, Any] = {}

    def unpack(self, submit: Submit) -> Request:
        for name, number in submit.shared.items():
            if name in submit.values:
                self._undecoded[name, number] = submit.values.pop(name)
        kind = _KINDS[submit.kind]
        decoders = _decoders(kind)
        fields = {name: decoders[name].decode(data) for name, data in submit.values.items()}
        for name, number in submit.shared.items():
            key = name, number
            if key in self._undecoded:
                self._decoded[key] = decoders[name].decode(self._undecoded[key])
                del self._undecoded[key]
            fields[name] = self._decoded[key]
        return kind(**fields)
