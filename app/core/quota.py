"""Shares something scarce between tenants."""

from collections import Counter


class Quota:
    """Any tenant may use all of it. Even then, each of the others can have its even share."""

    def __init__(self, capacity: int, tenants: int) -> None:
        self.capacity = capacity
        self._share = -(-capacity // tenants)
        self._used: Counter[int] = Counter()

    def available(self, tenant: int) -> int:
        return max(self.capacity - self._used.total(), self._share - self._used[tenant], 0)

    def take(self, tenant: int, amount: int) -> None:
        self._used[tenant] += amount

    def give_back(self, tenant: int, amount: int) -> None:
        self._used[tenant] -= amount
        if not self._used[tenant]:
            del self._used[tenant]
