"""Elementary functions of vectors, accurate to a few roundings of float32. NaN stays NaN."""

from flce.engines.compiled.jit import inlined, routine
from flce.engines.compiled.vectors import (
    STRIP,
    Address,
    Floats,
    exponent,
    fma,
    load_strip,
    low_bits_to_exponent,
    store,
    strip_of,
    where_less,
)

_LOG_2 = 0.6931471805599453
_LOG_2_HEAD = 0.693359375  # Few enough bits that its product with an exponent is exact.
_ROUNDER = 1.5 * 2**23  # Adding it rounds to an integer, which lands in the mantissa's low bits.


@inlined
def exp(x: Floats) -> Floats:
    """Return eˣ for x ≤ 0, as 2ⁿ eʳ with |r| ≤ ln(2) / 2 and Taylor's series. It is 0 below −87.7."""
    x = where_less(x, -88.0, -88.0, x)
    rounded = fma(x, 1 / _LOG_2, _ROUNDER + 127)
    n = rounded - (_ROUNDER + 127)
    r = fma(n, _LOG_2_HEAD - _LOG_2, fma(n, -_LOG_2_HEAD, x))
    tail = fma(fma(fma(fma(r, 1 / 5040, 1 / 720), r, 1 / 120), r, 1 / 24), r, 1 / 6)
    return fma(fma(fma(tail, r, 0.5), r, 1.0), r, 1.0) * low_bits_to_exponent(rounded)


@inlined
def log1p(x: Floats) -> Floats:
    """Return ln(1 + x) for 0 ≤ x ≤ 1, by the series of 2 artanh(x / (2 + x))."""
    s = x / (x + 2.0)
    q = s * s
    return s * fma(fma(fma(fma(fma(fma(q, 2 / 13, 2 / 11), q, 2 / 9), q, 2 / 7), q, 2 / 5), q, 2 / 3), q, 2.0)


@inlined
def log(x: Floats) -> Floats:
    """Return ln x for x ≥ 1, as n ln 2 + ln(x / 2ⁿ)."""
    n = exponent(x) - 127.0
    return fma(n, _LOG_2, log1p(fma(x, low_bits_to_exponent((_ROUNDER + 127) - n), -1.0)))


@inlined
def sigmoid(x: Floats) -> Floats:
    small = exp(where_less(x, 0.0, x, 0.0 - x))
    return where_less(x, 0.0, small, 1.0) / (small + 1.0)


@inlined
def normal_below(x: Floats) -> Floats:
    """Return the standard normal distribution function (Abramowitz and Stegun, 26.2.17)."""
    t = 1.0 / fma(where_less(x, 0.0, 0.0 - x, x), 0.2316419, 1.0)
    series = fma(fma(fma(fma(t, 1.330274429, -1.821255978), t, 1.781477937), t, -0.356563782), t, 0.31938153)
    tail = normal_density(x) * t * series
    return where_less(x, 0.0, tail, 1.0 - tail)


@inlined
def normal_density(x: Floats) -> Floats:
    return exp(x * x * -0.5) * 0.3989422804014327


@inlined
def softplus(x: Floats) -> Floats:
    """Return ln(1 + eˣ)."""
    return where_less(x, 0.0, 0.0, x) + log1p(exp(where_less(x, 0.0, x, 0.0 - x)))


@routine
def log_softmax(logits: Address, classes: int, stride: int, count: int) -> None:
    """Turn `count` columns of logits (classes, stride) into log-probabilities, in whole strips."""
    for i in range(0, count, STRIP):
        column = logits + i
        top = load_strip(column)
        for c in range(1, classes):
            logit = load_strip(column + c * stride)
            top = where_less(top, logit, logit, top)
        total = strip_of(0.0)
        for c in range(classes):
            total += exp(load_strip(column + c * stride) - top)
        normaliser = log(total)
        for c in range(classes):
            store(column + c * stride, load_strip(column + c * stride) - top - normaliser)
