"""The engines by name, and the choice of the fastest that fits."""

import pkgutil

from flce.core.errors import InputError, choose
from flce.engines.engine import Engine
from flce.training.job import Job

# Fastest first, and imported only when wanted: a GPU run needs no Numba.
ENGINES = {
    "compiled": "flce.engines.compiled.engine:CompiledEngine",
    "batched": "flce.engines.batched.engine:BatchedEngine",
    "reference": "flce.engines.reference:ReferenceEngine",
}


def choose_engine(name: str, job: Job) -> type[Engine]:
    """Return the named engine, or for "auto" the fastest that can run the job."""
    if name == "auto":
        names = [each for each in ENGINES if each != "compiled" or job.device.type == "cpu"]
        candidates = (pkgutil.resolve_name(ENGINES[each]) for each in names)
        return next(engine for engine in candidates if engine.obstacle(job) is None)
    engine: type[Engine] = pkgutil.resolve_name(choose("engine", name, ENGINES))
    if obstacle := engine.obstacle(job):
        raise InputError(f"The {name} engine cannot run this job: {obstacle}. Use --engine auto.")
    return engine
