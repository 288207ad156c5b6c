"""Find the weights under which a mean of several models' responses has the least loss."""

from collections import Counter
from collections.abc import Callable, Mapping

from mlsel_plugin.stats.metrics.responses import Floats

STEPS = 25
Loss = Callable[[Floats], tuple[float, ...]]  # the later numbers break ties


def greedy_weights(responses: Mapping[str, Floats], loss: Loss) -> dict[str, float]:
    """Return the weights that are not 0, the heaviest first.

    Each step adds the model, new or not, that makes the mean best, and the best of these means is taken
    (Caruana and others, 2004). It starts from the best single model, and needs no gradient.
    """
    picks: list[str] = []
    losses = []
    total: Floats | float = 0.0
    for size in range(1, STEPS + 1 if len(responses) > 1 else 2):
        tried = {name: loss((total + own) / size) for name, own in responses.items()}
        best = min(tried, key=tried.__getitem__)
        total = total + responses[best]
        picks.append(best)
        losses.append(tried[best])
    size = losses.index(min(losses)) + 1
    return {name: times / size for name, times in Counter(picks[:size]).most_common()}
