"""How much of a live client's work on its messages is the training itself."""

import cProfile
import logging
import pstats
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.cheating_live import InProcess, write
from benchmarks.fixed_work import estimate
from benchmarks.live import reading
from flce.live.connect import open_live
from flce.live.protocol.settings import SitePolicy
from flce.live.site.site import Site
from flce.pipelines.studies.natural import as_cells
from flce.training.execution import Execution

CLIENTS = 8
KERNELS = ("train_client", "_predict")


class ProfiledSite(Site):
    profiler, messages = cProfile.Profile(), 0

    def answer(self, message: bytes) -> bytes:
        self.messages += 1
        return self.profiler.runcall(super().answer, message)


def main() -> None:
    logging.getLogger("flce").setLevel(logging.ERROR)
    table, execution = as_cells("adult"), Execution(threads=1, device="cpu")
    with TemporaryDirectory() as folder:
        first, *others = (
            (ProfiledSite if number == 0 else Site)(
                write(Path(folder), table[number::CLIENTS]), SitePolicy(), execution, plan=None
            )
            for number in range(CLIENTS)
        )
        assert isinstance(first, ProfiledSite)
        live = open_live(reading("adult"), InProcess({f"c{i}": s for i, s in enumerate([first, *others])}))
        estimate(live, method="individual", rounds=1, cache=False)  # Loads the engine.
        first.profiler, first.messages = cProfile.Profile(), 0
        estimate(live, method="shapley", rounds=25, hidden=24, batch_size=64, cache=False, threads=1)
    profile = pstats.Stats(first.profiler).get_stats_profile()
    own = {name: row.tottime for name, row in profile.func_profiles.items()}
    print(f"{first.messages} messages, {1e3 * profile.total_tt / first.messages:.0f} ms each.")
    print(f"The engine's kernels: {sum(own[name] for name in KERNELS) / profile.total_tt:.0%}.")
    for name in sorted(own, key=lambda name: -own[name])[:8]:
        print(f"{own[name] / profile.total_tt:4.0%} {name}")


if __name__ == "__main__":
    main()
