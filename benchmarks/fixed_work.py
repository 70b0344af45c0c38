"""For benchmarks that name all their work: no plan, and the paper's conventions on its data."""

from functools import partial
from typing import Any

import flce
from flce.data.federation import Federation
from flce.pipelines.studies.cell import with_conventions
from flce.pipelines.studies.study import find_studies

estimate = partial(flce.estimate, precision="off", advice=False)


def as_in_the_paper(federation: Federation) -> Federation:
    (study,) = find_studies(("effectiveness",))
    return with_conventions(federation, study.defaults_for(federation.name))


def load_dataset(name: str, **options: Any) -> Federation:
    return as_in_the_paper(flce.load_dataset(name, **options))
