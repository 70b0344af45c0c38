from flce.engines.batched.path import Path
from flce.training.job import Job


def general_path(job: Job) -> Path:
    raise NotImplementedError
