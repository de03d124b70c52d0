"""Each family on stock modules in a packed batch, against its own forward pass."""

import pytest

from castwell.models.runners.portable import PortableRunner
from tests.models.runners.support import worst_error
from tests.models.tiny import CONTEXT, STOCK_FAMILIES, tiny_family

pytestmark = pytest.mark.model


@pytest.mark.parametrize("family", STOCK_FAMILIES)
def test_logits_match_the_stock_model(family):
    model = tiny_family(family)
    assert worst_error(model, PortableRunner(model, [], CONTEXT)) < 1e-3
