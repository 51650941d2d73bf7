"""Rows for comparisons, and their values in the command line's JSON."""

import json

from tests.helpers.kinds import normal

REAL, LATENTS, OTHERS = normal(3, 1000, 4)


def value_in(output, model, metric="fi"):
    return json.loads(output)["reports"][model][metric]["value"]
