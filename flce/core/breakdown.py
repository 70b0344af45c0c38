"""What is known of a model's score besides the score itself: its noise, and the parts that it is made of."""

from dataclasses import dataclass

N_BLOCKS = 20
FEWEST_BLOCK_ROWS = 5
"""At a site, the sums over a smaller block would come close to each row's own."""


@dataclass(frozen=True)
class Breakdown:
    """Names the middle axis of scores (models, entries, metrics). Its entries are, in this order:

    - the score on all test rows;
    - the score on each site's own rows;
    - a deviation for each block of test rows: how far that block pulls the score. The squares add up to the
      score's variance over fresh test sets, and two models' products to their covariance;
    - each class's part of the score. The parts add up to the score;
    - each slice's part, likewise.
    """

    sites: tuple[str, ...] = ()
    n_blocks: int = 0
    classes: tuple[str, ...] = ()
    slices: tuple[str, ...] = ()
    n_strata: int = 1
    """Deviations add up to 0 within each stratum, such as a site, which costs a degree of freedom."""
    digest: str = ""
    """A fingerprint of which rows each block and slice holds."""
    dealt_from: str = ""
    """That of the test rows. If it is set, a block stands for the same rows in every fold and deal."""
    blocks_by_site: tuple[int, ...] = ()
    """How many of the blocks each site has, in turn. It is empty if sites share blocks."""

    @property
    def size(self) -> int:
        return self.at_slices.stop

    @property
    def at_sites(self) -> slice:
        return slice(1, 1 + len(self.sites))

    @property
    def at_blocks(self) -> slice:
        return slice(self.at_sites.stop, self.at_sites.stop + self.n_blocks)

    @property
    def at_classes(self) -> slice:
        return slice(self.at_blocks.stop, self.at_blocks.stop + len(self.classes))

    @property
    def at_slices(self) -> slice:
        return slice(self.at_classes.stop, self.at_classes.stop + len(self.slices))

    @property
    def at_parts(self) -> slice:
        """The classes and the slices."""
        return slice(self.at_blocks.stop, self.size)
