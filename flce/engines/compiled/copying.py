"""Moving models between flat rows and a block's lanes: four parameters of four models at a time."""

from flce.engines.compiled.jit import inlined, routine
from flce.engines.compiled.layout import Layout
from flce.engines.compiled.vectors import Address, Floats, load_quad, store, weave


@routine
def insert_models(
    layout: Layout, block: Address, places: Address, models: Address, rows: Address, count: int
) -> None:
    """Copy the flat `models[rows]` into a block's first lanes."""
    n_params, fours = layout.n_params, count - count % 4
    for lane in range(0, fours, 4):
        a, b, c, d = _four_rows(models, rows + lane, n_params)
        for first in range(0, n_params, 4):
            p = min(first, n_params - 4)  # The last four may overlap the previous ones.
            w, x, y, z = _four_rows(block + lane, places + p, 1)
            _transpose(a + p, b + p, c + p, d + p, w, x, y, z)
    for lane in range(fours, count):
        model = models + rows[lane] * n_params
        for p in range(n_params):
            block[lane + places[p]] = model[p]


@routine
def extract_models(
    layout: Layout, block: Address, places: Address, models: Address, rows: Address, count: int
) -> None:
    """Copy a block's first lanes to the flat `models[rows]`."""
    n_params, fours = layout.n_params, count - count % 4
    for lane in range(0, fours, 4):
        a, b, c, d = _four_rows(models, rows + lane, n_params)
        for first in range(0, n_params, 4):
            p = min(first, n_params - 4)
            w, x, y, z = _four_rows(block + lane, places + p, 1)
            _transpose(w, x, y, z, a + p, b + p, c + p, d + p)
    for lane in range(fours, count):
        model = models + rows[lane] * n_params
        for p in range(n_params):
            model[p] = block[lane + places[p]]


@inlined
def _four_rows(start: Address, rows: Address, width: int) -> tuple[Address, Address, Address, Address]:
    return start + rows[0] * width, start + rows[1] * width, start + rows[2] * width, start + rows[3] * width


@inlined
def _transpose(
    a: Address, b: Address, c: Address, d: Address, w: Address, x: Address, y: Address, z: Address
) -> None:
    """Read a 4 × 4 matrix's rows at a, b, c and d, and write its columns at w, x, y and z."""
    ac_low, ac_high = _weave_all(load_quad(a), load_quad(c))
    bd_low, bd_high = _weave_all(load_quad(b), load_quad(d))
    store(w, weave(ac_low, bd_low, 0))
    store(x, weave(ac_low, bd_low, 2))
    store(y, weave(ac_high, bd_high, 0))
    store(z, weave(ac_high, bd_high, 2))


@inlined
def _weave_all(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    return weave(a, b, 0), weave(a, b, 2)
