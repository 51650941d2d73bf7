"""What tasks on several ranks share."""

import pytest

from tests.helpers.kinds import FI


def assert_all_equal(values, expected, kind=FI):
    assert len({float(value) for value in values}) == 1
    assert float(values[0]) == pytest.approx(expected, abs=kind.tolerance)


def shard(data, rank, size):
    return [rows[rank::size] for rows in data]


def raised(call):
    with pytest.raises((ValueError, TypeError, ArithmeticError)) as caught:
        call()
    return caught.type, str(caught.value)
