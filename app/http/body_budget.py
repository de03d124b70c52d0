"""Bounds the memory that the bodies of all unfinished requests take."""

from castwell.app.core.errors import ServiceError
from castwell.app.core.quota import Quota
from castwell.app.core.service import Service

_BODIES_HELD = 8  # of the largest size
_MIN_CAPACITY = 64 << 20
_FREE_BYTES = 64 << 10  # of each body, so that large ones never shut out small ones


class BodyBudget:
    def __init__(self, service: Service) -> None:
        capacity = max(_BODIES_HELD * service.settings.max_body_bytes, _MIN_CAPACITY)
        self._quota = Quota(capacity, service.settings.tenants)
        self._queue = service.queue

    def try_resize(self, tenant: int, before: int, after: int) -> bool:
        """Change what one body is charged. If too little is free, it is charged nothing."""
        self._quota.give_back(tenant, max(before - _FREE_BYTES, 0))
        charge = max(after - _FREE_BYTES, 0)
        if charge > self._quota.available(tenant):
            return False
        self._quota.take(tenant, charge)
        return True

    def refusal(self) -> ServiceError:
        mebibytes = self._quota.capacity >> 20
        return self._queue.overloaded(f"other requests' bodies fill the {mebibytes} MiB set aside")
