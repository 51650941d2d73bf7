"""Rows in groups."""

from benchmarks import groups as cases
from benchmarks.groups import draws
from tests.helpers.kinds import FI

CLIPS = cases.apart(lambda: cases.even(60, 8), 0.7)


def drawn(case):
    return draws(case, 1)[0]


def value_of(real, fake, **options):
    return FI.expected(real.rows, fake.rows, real_group=real.group, fake_group=fake.group, **options)
