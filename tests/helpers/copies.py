"""Training sets and their copies."""

from tests.helpers.kinds import COPIES, normal

WIDE_TRAIN, HELD_OUT, NEW = normal(4000, 32).split([3000, 500, 500])


def report_of(fake, train=WIDE_TRAIN, held_out=HELD_OUT):
    return COPIES.fed(held_out, fake, train=train).report()
