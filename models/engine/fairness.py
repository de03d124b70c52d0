"""Shares the step loop's time between tenants, so that one's slow steps are not everyone's."""

from collections.abc import Set


class FairShare:
    """Each step forgives a tenant one time slice. One that owes more than another sits out."""

    def __init__(self, slice_seconds: float) -> None:
        self._slice_seconds = slice_seconds
        self._debts: dict[int, float] = {}

    def charge(self, tenant: int, seconds: float) -> None:
        self._debts[tenant] = self._debts.get(tenant, 0.0) + seconds

    def begin_step(self, tenants: Set[int]) -> set[int]:
        """Return those of the tenants with running sequences that sit this step out."""
        min_debt = min((self._debts.get(tenant, 0.0) for tenant in tenants), default=0.0)
        forgiven = min_debt + self._slice_seconds
        self._debts = {
            tenant: debt - forgiven for tenant, debt in self._debts.items() if debt > forgiven
        }
        return {tenant for tenant in tenants if tenant in self._debts}
