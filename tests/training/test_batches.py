import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from flce.training.batches import shuffled_batches
from flce.training.settings import Training


@given(rows=st.integers(1, 50), epochs=st.integers(1, 3), size=st.sampled_from([1, 7, 10**30]))
def test_each_epoch_passes_over_every_row_once(rows, epochs, size):
    steps = list(shuffled_batches(rows, 1, Training(local_epochs=epochs, batch_size=size)))
    whole, rest = divmod(rows, size)
    assert [len(step) for step in steps] == epochs * ([size] * whole + [rest] * (rest > 0))
    assert (np.sort(np.concatenate(steps).reshape(epochs, rows)) == np.arange(rows)).all()


def test_an_order_is_seeded_by_the_seed_the_round_the_epoch_and_the_row_count():
    """Cached scores rest on these orders."""
    training = Training(seed=2**32 - 1, local_epochs=2)
    for number in 1, 2, 17, 100_000:
        orders = [
            np.random.default_rng([training.seed, number, epoch, 20]).permutation(20) for epoch in (0, 1)
        ]
        assert (shuffled_batches(20, number, training).order == np.concatenate(orders)).all()
