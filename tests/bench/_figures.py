"""A benchmark's figures: their statistics, their verdicts, and how they read in a table."""

import json
import math
import statistics
from dataclasses import asdict, dataclass, field

PREFIXES = {"s": [(1, "s"), (1e-3, "ms"), (1e-6, "µs")]}


def percentile(values, share):
    """The least of the values that `share` of them do not exceed."""
    return sorted(values)[math.ceil(share * len(values)) - 1]


def number(value):
    """To three significant digits, with no exponent."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"


def scale_for(value, unit):
    scales = PREFIXES.get(unit, [(1, unit)])
    return next((scale for scale in scales if value >= scale[0]), scales[-1])


def quantity(value, unit):
    size, name = scale_for(value, unit)
    return f"{number(value / size)} {name}"


def proportion(ratio):
    return f"1/{number(1 / ratio)}" if 0 < ratio <= 0.5 else f"{number(ratio)}×"


@dataclass
class Figure:
    """`most` and `least` bound the ratio to the peer, or with no peer the figure itself."""

    work: str
    unit: str
    values: list
    peer: str = ""
    peer_values: list = field(default_factory=list)
    most: float | None = None
    least: float | None = None
    paired: bool = False  # the ratio is the median of the pairs' ratios
    tail: bool = False  # the 99th percentile stands for the values, not their median
    charted: bool = False

    def typical(self, values):
        return percentile(values, 0.99) if self.tail else statistics.median(values)

    def outcome(self):
        if self.paired:
            pairs = zip(self.values, self.peer_values, strict=True)
            return statistics.median(ours / theirs for ours, theirs in pairs)
        return self.typical(self.values) / (self.typical(self.peer_values) if self.peer else 1)

    def missed(self):
        return not (self.least or 0) <= self.outcome() <= (self.most or math.inf)

    def summary(self, values):
        typical = self.typical(values)
        size, _ = scale_for(typical, self.unit)
        low, high = (number(percentile(values, share) / size) for share in (0.25, 0.75))
        return quantity(typical, self.unit) + (f" ({low}–{high})" if low != high else "")

    def cells(self):
        """The work, traind's figure, the peer's, their ratio, the target and the verdict."""
        bound = self.most or self.least
        target = bound and (proportion(bound) if self.peer else quantity(bound, self.unit))
        return [
            self.work,
            self.summary(self.values),
            f"{self.peer}: {self.summary(self.peer_values)}" if self.peer else "",
            proportion(self.outcome()) if self.peer else "",
            f"{'≤' if self.most else '≥'} {target}" if bound else "",
            ("missed" if self.missed() else "met") if bound else "",
        ]


def save(path, figures, load):
    path.write_text(json.dumps({"load": load, "figures": [asdict(each) for each in figures]}))


def load(path):
    """The figures, and the load average before and after them."""
    saved = json.loads(path.read_text())
    return [Figure(**each) for each in saved["figures"]], saved["load"]
