"""Shares the step loop's time between tenants, so that one's slow steps are not everyone's."""

from collections.abc import Set


class FairShare:
    """A tenant owes the time that its part of a step takes beyond one time slice.

    One that owes more than another sits out, until the others have had that much time. So a short
    request waits for one slow step, however many steps it takes itself.
    """

    def __init__(self, slice_seconds: float) -> None:
        self._slice_seconds = slice_seconds
        self._debts: dict[int, float] = {}
        self._resting: set[int] = set()
        self._step_seconds = 0.0  # of all tenants, since the step began

    def charge(self, tenant: int, seconds: float) -> None:
        self._debts[tenant] = self._debts.get(tenant, 0.0) + seconds
        self._step_seconds += seconds

    def begin_step(self, tenants: Set[int]) -> Set[int]:
        """Return those of the tenants with running sequences that sit this step out."""
        debts = {tenant: self._debt_after_step(tenant) for tenant in self._debts}
        min_debt = min((debts.get(tenant, 0.0) for tenant in tenants), default=0.0)
        self._debts = {tenant: debt - min_debt for tenant, debt in debts.items() if debt > min_debt}
        self._resting = {tenant for tenant in tenants if tenant in self._debts}
        self._step_seconds = 0.0
        return self._resting

    def _debt_after_step(self, tenant: int) -> float:
        forgiven = self._step_seconds if tenant in self._resting else self._slice_seconds
        return max(self._debts[tenant] - forgiven, 0.0)
