import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.bare import DEFAULTS
from flce.training.settings import Training

ABSENT = "pydantic pydantic_core psutil numba pandas sklearn mlflow optuna platformdirs pooch click rich"
ABSENT += " lazy_loader"


def test_bare_jobs_have_the_real_defaults():
    assert Training().model_dump() == DEFAULTS


@pytest.mark.slow
def test_the_gpu_benchmark_and_tests_need_few_packages():
    script = f"""
import sys, pytorch_lightning
sys.modules.update(dict.fromkeys({ABSENT.split()}))
from benchmarks.gpu import Case, measure
from tests.engines import test_cuda
result = measure(Case("tiny", 90, (5,), 2, {{"rounds": 2}}), 3, "cpu")
assert abs(result.log_loss - result.plain_log_loss) < 1e-4
test_cuda.assert_agrees_with_reference(test_cuda.job_for(strategy="fedprox"))
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])
