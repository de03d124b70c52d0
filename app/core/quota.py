"""Shares something scarce between tenants."""

from collections import Counter


class Quota:
    """Any tenant may use all of it. Even then, each of the others can have its even share."""

    def __init__(self, capacity: int, tenants: int) -> None:
        self.capacity = capacity
        self._share = -(-capacity // tenants)
        self._used: Counter[int] = Counter()

    def available(self, tenant: int, reserve: float = 0) -> int:
        """`reserve` is the fraction, of the whole and of a share, to leave untouched."""
        of_whole = int(self.capacity * (1 - reserve)) - self._used.total()
        of_share = int(self._share * (1 - reserve)) - self._used[tenant]
        return max(of_whole, of_share, 0)

    def take(self, tenant: int, amount: int) -> None:
        self._used[tenant] += amount

    def give_back(self, tenant: int, amount: int) -> None:
        self._used[tenant] -= amount
        if not self._used[tenant]:
            del self._used[tenant]
