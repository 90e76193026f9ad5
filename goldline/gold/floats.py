"""Decide whether two numbers differ by no more than the rounding of floating-point arithmetic.

No single tolerance can do this. A relative one accepts 12,000,000.25 for 12,000,005.75, yet rejects the 5.6e-17 that
0.1 + 0.2 - 0.3 leaves in place of 0. An absolute one accepts 1e-12 for 2e-12. But the digits of a float show how it
was made: a stored value has few decimal digits, and what is left when large terms cancel has few binary digits.
"""

import math
from fractions import Fraction
from typing import Self

# Arithmetic that has rounded leaves 15 to 17 significant digits, and this few only by rare chance.
_MAX_CLEAN_DIGITS = 13
# This covers a few hundred roundings in one direction, or the random errors of a sum of 100,000 terms.
_RELATIVE_NOISE = 5e-14
# Adding one value a million times errs in one direction, and so much further. A cent is never put down to that.
_RELATIVE_DRIFT = 1e-10
_MAX_DRIFT = 1e-3
# The errors of a long sum come from its largest subtotals, which can be far larger than its last terms.
_CANCELLATION_UNITS = 2**18
_MAX_CANCELLATION = 1e-5
# Terms of up to about 10^10 leave multiples of this power of two, or of a smaller one.
_MIN_BINARY_DENOMINATOR = 2**19
_MAX_DIVISOR = 10_000
# From here up, `_RELATIVE_NOISE` would come near a cent.
_MIN_LONG_DECIMAL = 1e10


class LongDecimal(float):
    """An exact decimal that is too large for a float to tell its cents apart. It compares by its digits."""

    digits: str

    def __new__(cls, digits: str) -> Self:
        number = super().__new__(cls, digits)
        number.digits = digits
        return number

    def __getnewargs__(self) -> tuple[str]:  # type: ignore[override]
        return (self.digits,)

    def __repr__(self) -> str:
        return self.digits

    def __eq__(self, other: object) -> bool:
        return (
            self.digits == other.digits if isinstance(other, LongDecimal) else type(other) is float and +self == other
        )

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = float.__hash__


def read_decimal(text: str) -> int | float | str:
    """Return the number that a decimal such as 12.50 stands for. One beyond the range of floats stays text."""
    digits = text.rstrip("0").rstrip(".") if "." in text else text
    size = abs(float(digits))
    if math.isinf(size):
        return digits
    if "." not in digits:
        return int(digits)
    return LongDecimal(digits) if size >= _MIN_LONG_DECIMAL else float(digits)


def are_equal_but_for_rounding(left: float, right: float) -> bool:
    """Return whether two numbers could be one value, computed in two ways."""
    if LongDecimal in (type(left), type(right)) and float not in (type(left), type(right)):
        # Exact arithmetic rounds only where it divides, and then far below a cent.
        return abs(Fraction(getattr(left, "digits", left)) - Fraction(getattr(right, "digits", right))) <= _MAX_DRIFT
    if left == right:
        return True
    try:
        difference = abs(left - right)
        size = float(max(abs(left), abs(right)))
    except OverflowError:  # A stored answer can hold an integer that is too large for a float.
        return False
    if not math.isfinite(difference) or difference > max(_RELATIVE_NOISE * size, _MAX_DRIFT):
        return False
    rounded = [value for value in (left, right) if not _is_clean(value)]
    if not rounded:
        return False
    if difference <= _RELATIVE_DRIFT * size:
        return True
    return difference <= min(_MAX_CANCELLATION, _CANCELLATION_UNITS * max(map(_find_rounding_unit, rounded)))


def _is_clean(value: float) -> bool:
    """Return whether a number shows no sign of rounding, because it is an exact integer or a short decimal."""
    if isinstance(value, int) or (value.is_integer() and abs(value) < 2**53):
        return True
    return float(f"{value:.{_MAX_CLEAN_DIGITS}g}") == value


def _find_rounding_unit(value: float) -> float:
    """Return the rounding unit of the terms that cancelled to leave `value`, or 0 if it shows no such origin.

    A difference of floats is a multiple of their unit in the last place. An average of them is such a multiple
    divided by a count, which is recognized if both are small.
    """
    mantissa, exponent = math.frexp(value)
    ratio = Fraction(mantissa).limit_denominator(_MAX_DIVISOR)
    is_ratio = abs(float(ratio) - mantissa) <= 2 * math.ulp(mantissa)
    denominator = (ratio * Fraction(2) ** exponent if is_ratio else Fraction(value)).denominator
    return 0.0 if denominator % _MIN_BINARY_DENOMINATOR else 1 / denominator
