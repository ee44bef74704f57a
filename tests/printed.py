"""Whether a fresh run printed the numbers that the manual shows.

Two runs each have Monte Carlo error, so their difference has the root sum of squares of the two.
A number may differ by `SIGMAS` of that, plus the rounding of both. Its error is taken to be:

- the one printed after it, as in ``4.8% ± 0.2%``, and zero if that is ``n/a``;
- for a printed error, a sixth of itself, as for any sd from 20 batches;
- for a total, the sum of its terms' errors, which bounds it however they are correlated;
- for the sd beside it, what follows from that;
- for the mean, that of an average of `MIN_EFFECTIVE_DRAWS` draws with that sd;
- otherwise zero. Those examples draw from seeded generators, which are the same on every machine,
  or integrate far more finely than they print. One that runs MCMC must say so, by `relative`.
"""

import math
import re
from dataclasses import dataclass

# Errors from 20 batches have heavy tails, and the manual has some hundreds of numbers.
SIGMAS = 5
MIN_EFFECTIVE_DRAWS = 400
NUMBER = r"(?<![\w.])[-<]?\d+(?:\.\d*)?(?:e[-+]\d+)?%?"
TOTAL = rf"[Tt]otal {NUMBER}(?: \(sd {NUMBER}\) around a mean of {NUMBER})?"


@dataclass
class Number:
    text: str
    error: float = 0.0

    @property
    def value(self):
        return float(self.text.strip("<%"))

    @property
    def rounding(self):
        """Half of the last place. A whole number, such as that of the draws, is exact."""
        digits, _, exponent = self.text.strip("<%").partition("e")
        if "." not in digits and not exponent:
            return 0.5 if self.error else 0.0
        half = 0.5 * 10.0 ** (int(exponent or 0) - len(digits.partition(".")[2]))
        return 2 * half if self.text.startswith("<") else half


def numbers(text, relative=0.0):
    """Every number in the text, with its standard error."""
    found, heading = [], []
    for line in text.splitlines():
        row = []
        for value, error in re.findall(rf"({NUMBER})(?: +(?:± ({NUMBER})|n/a))?", line):
            number = Number(value)
            row.append(number)
            if error:
                printed = Number(error)
                number.error, printed.error = printed.value, printed.value / 6
                row.append(printed)
            elif "." in value or abs(number.value) >= 1000:
                number.error = relative * abs(number.value)
        found += row
        total = re.search(TOTAL, line)
        if total:
            heading = row[-len(re.findall(NUMBER, total[0])) :]
        elif heading and re.search(rf"± {NUMBER} +{NUMBER} +±", line):
            _add_error(row[-4].error, *heading)
    return found


def _add_error(error, total, sd=None, mean=None):
    total.error += error
    if sd and sd.value and total.error:
        sd.error = total.error / (2 * sd.value)
        mean.error = sd.value / math.sqrt(MIN_EFFECTIVE_DRAWS)


def differences(shown, printed, relative=0.0):
    """What is shown but was not printed: words, and numbers beyond their tolerance."""
    words = set(re.findall("[a-z]{3,}", shown)) - set(re.findall("[a-z]{3,}", printed))
    if words:
        return [f"the word {word!r} is not printed" for word in sorted(words)]
    old, new = numbers(shown, relative), numbers(printed, relative)
    if len(old) != len(new):
        return [f"{len(old)} numbers are shown, and {len(new)} printed"]
    return [f"{a.text} is now {b.text}" for a, b in zip(old, new, strict=True) if not _agree(a, b)]


def _agree(a, b):
    tolerance = SIGMAS * math.hypot(a.error, b.error) + a.rounding + b.rounding
    return abs(a.value - b.value) <= tolerance * (1 + 1e-9)
