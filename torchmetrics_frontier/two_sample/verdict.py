"""The sentence of a report that says which kind of fault it is."""

from collections.abc import Sequence

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier.estimation.cells import noise_floor
from torchmetrics_frontier.estimation.integral import IntegralScore
from torchmetrics_frontier.quantizers.counting import Tally
from torchmetrics_frontier.two_sample.evaluation import Evaluation

#: A fault is found if the test gives no more than this, or the sharp value is so many times what chance can give.
_LEVEL, _EVIDENCE = 0.01, 4.0
#: A faint fault shows at the third level of blur by less than the first, and by less than the second share of `sharp`.
_FAINT, _FAINT_SHARE = 0.1, 0.25
#: Modes are at fault if k-means cells see this share of the value. One kind prevails if it has this share of theirs.
_OF_MODES, _PREVAILING = 0.4, 0.6

NOTHING = "Nothing was found: these rows cannot tell the model from the data."
FAINT = (
    "The fault is faint but detectable: a little blur hides it. "
    "The usual suspects are compression, resizing and clamping, done to one side only."
)
UNITS = (
    "The fault lies in columns whose units are over a hundred times as small as others', so blur hides it. "
    "Read `sharp`, or put the columns on one scale."
)
DETAILS = "The modes are about right, but the samples within them are off."
MISSING = "Modes are missing: the model makes too little of some of the data."
INVENTED = "Modes are invented: the model makes too much of some samples, or ones unlike the data."
BOTH = "Modes are missing, and others are invented."


def verdict(evaluation: Evaluation, coarse: Tally, p_value: float | None, world: World) -> str:
    """It is empty if the rows could not be scored. Every rank must call it."""
    if not evaluation.tally.counts:
        return ""
    integral, sharp = IntegralScore("jackknife"), evaluation.tally.sharp().counts
    if not (p_value is not None and p_value <= _LEVEL) and integral(sharp) < _EVIDENCE * noise_floor(sharp[0]):
        return NOTHING
    by_blur = [integral([level]) for level in evaluation.tally.counts]
    if evaluation.learned and evaluation.tally.weights and _is_faint(by_blur):
        return UNITS if evaluation.learned.is_in_small_columns(world) else FAINT
    if evaluation.learned and integral(coarse.counts) < _OF_MODES * integral(evaluation.tally.estimated):
        return DETAILS
    missing = integral.missing_share(coarse.counts)
    return MISSING if missing > _PREVAILING else INVENTED if missing < 1 - _PREVAILING else BOTH


def _is_faint(by_blur: Sequence[float]) -> bool:
    return by_blur[2] < min(_FAINT, _FAINT_SHARE * by_blur[-1])
