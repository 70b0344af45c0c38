"""The small helpers that every package shares."""

import logging
from fractions import Fraction

import numpy as np
import pytest

from flce.core.files import replacing, write_private
from flce.core.progress import each_message_once
from flce.core.shares import pot_shares
from flce.core.text import as_option, listed


def test_a_file_is_replaced_whole_or_not_at_all_and_keeps_its_permissions(tmp_path):
    (folder := tmp_path / "files").mkdir()
    (path := folder / "result").write_text("old")
    path.chmod(0o640)
    with pytest.raises(KeyboardInterrupt), replacing(path) as partial:
        partial.write_text("ne")
        raise KeyboardInterrupt
    assert (path.read_text(), list(folder.iterdir())) == ("old", [path])
    with replacing(path) as partial:
        partial.write_text("new")
    assert (path.read_text(), list(folder.iterdir()), path.stat().st_mode & 0o777) == ("new", [path], 0o640)


def test_a_secret_does_not_take_the_permissions_of_the_file_that_it_replaces(tmp_path):
    (path := tmp_path / "token").write_text("old")
    path.chmod(0o644)
    write_private(path, b"new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)


def test_phrases():
    assert listed(["a", "b"], 2) == "a, b"
    assert listed(["a", "b", "c"], 2) == "a, b and 1 more"
    assert listed(["a", "b"], 2, total=1_002) == "a, b and 1,000 more"
    assert (as_option("local_epochs"), as_option("from_")) == ("--local-epochs", "--from")


def test_a_message_is_logged_once_in_each_block(caplog):
    @each_message_once()
    def warn():
        for name in "aba":
            logging.getLogger("flce").warning("Column %s.", name)

    warn()
    warn()
    assert caplog.messages == ["Column a.", "Column b."] * 2


def test_a_pot_is_divided_among_the_positive_contributions_that_are_paid():
    contributions = np.array([[3.0, -2, 1], [-1, 0, -1], [3, -2, 1]])
    shares = pot_shares(contributions, np.array([[True], [True], [False]]))
    assert shares.tolist() == [[0.75, 0, 0.25], [0, 0, 0], [0, 0, 0]]
    assert pot_shares(np.array([*map(Fraction, (1, -5, 2))])).tolist() == [Fraction(1, 3), 0, Fraction(2, 3)]
