"""A joint model's folder, in MLflow's format. Neither writing nor reading it imports MLflow.

Each `MLmodel` file names this module as its loader, so the module must keep its name and `_load_pyfunc`.
"""

import json
import pkgutil
import platform
from collections.abc import Mapping
from dataclasses import asdict
from importlib import import_module, metadata
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import yaml
from pydantic import NonNegativeInt
from safetensors import SafetensorError

from flce.core.errors import InputError
from flce.core.tasks import AnyTask
from flce.data.checked import Checked, first_problem, read_versioned
from flce.data.intake import Intake
from flce.data.lazy import named_arrays
from flce.data.row_form import RowForm
from flce.data.schema import EXAMPLE_ROWS, Schema
from flce.joint.files import MANIFEST, MLMODEL, MODEL_FILES, REQUIREMENTS
from flce.joint.model import PROBABILITIES, JointModel
from flce.joint.predictor import Files, NotStorable, Predictor

FORMAT = 1
PREDICTORS = {
    "torch": "flce.joint.networks:NetworkPredictor",
    "stepwise": "flce.joint.steps:StepPredictor",
    "ridge": "flce.joint.ridge:RidgePredictor",
    "scikit-learn": "flce.joint.scikit:ScikitPredictor",
}
"""By kind. Each is imported only for a model of that kind."""
PACKAGE_OF = {"sklearn": "scikit-learn", "pytorch_lightning": "pytorch-lightning"}
SCHEMA_FIELDS = ("task", "classes", "target_mean", "target_scale", "target_shape", "target_width", "is_lazy")


class StoredSchema(Checked):
    """A `Schema` with only the types and shapes of its example, which is some client's rows."""

    task: AnyTask
    classes: tuple[str, ...]
    target_mean: float
    target_scale: float
    target_shape: tuple[int, ...]
    target_width: int
    is_lazy: bool
    form: RowForm
    held_as: Literal["array", "tuple", "dict"]
    fields: dict[str, tuple[str, tuple[NonNegativeInt, ...]]]

    @classmethod
    def of(cls, schema: Schema) -> Self:
        example = schema.example
        arrays = example if isinstance(example, dict) else named_arrays(example)
        return cls.model_validate(
            {name: getattr(schema, name) for name in SCHEMA_FIELDS}
            | {
                "form": asdict(schema.form),
                "held_as": type(example).__name__ if isinstance(example, tuple | dict) else "array",
                "fields": {name: (array.dtype.name, array.shape[1:]) for name, array in arrays.items()},
            }
        )

    def schema_of_zeros(self) -> Schema:
        zeros = {name: np.zeros((EXAMPLE_ROWS, *shape), kind) for name, (kind, shape) in self.fields.items()}
        example = {"array": zeros.get(""), "tuple": tuple(zeros.values()), "dict": zeros}[self.held_as]
        return Schema(
            example=example, form=self.form, **{name: getattr(self, name) for name in SCHEMA_FIELDS}
        )


class ModelManifest(Checked):
    format: int = FORMAT
    kind: str
    details: dict[str, Any]
    rows: StoredSchema
    intake: Intake


def to_files(model: JointModel) -> dict[str, bytes]:
    """Return the folder's files, once the model that they load has given the same outputs."""
    predictor = model.predictor
    expected = np.asarray(predictor.outputs(predictor.example), float)
    if np.isnan(expected).any():
        raise NotStorable("Its training diverged. Lower --lr, or look for extreme values in the data.")
    details, files = predictor.save()
    rows = StoredSchema.of(predictor.schema)
    manifest = ModelManifest(kind=predictor.kind, details=details, rows=rows, intake=model.intake)
    texts = {
        MANIFEST: manifest.model_dump_json(indent=1),
        MLMODEL: _mlmodel(model.intake),
        REQUIREMENTS: _requirements(predictor),
    }
    files = {**files, **{name: text.encode() for name, text in texts.items()}}
    if not np.allclose(from_files(files).predictor.outputs(predictor.example), expected, 1e-4, 1e-5):
        raise NotStorable(
            "A stored copy of it gives other outputs, so part of its state cannot be stored. In a torch "
            "model, keep all state in parameters and buffers."
        )
    return files


def from_files(files: Files, encoder: str | None = None) -> JointModel:
    """`encoder` is where the pretrained encoder is now, if it has moved."""
    try:
        read_versioned(files[MANIFEST], "The model", FORMAT)
        manifest = ModelManifest.model_validate_json(files[MANIFEST])
        kind: type[Predictor] = pkgutil.resolve_name(PREDICTORS[manifest.kind])
        predictor = kind.load(manifest.rows.schema_of_zeros(), manifest.details, files)
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, SafetensorError) as error:
        problem = first_problem(error) if isinstance(error, ValueError) else repr(error)
        raise InputError(f"The model's folder is damaged ({problem}). Get a new copy of it.") from None
    intake = manifest.intake
    return JointModel(predictor, intake.model_copy(update={"encoder": encoder or intake.encoder}))


def _load_pyfunc(folder: str, model_config: Mapping[str, Any] | None = None) -> JointModel:
    """What `mlflow.pyfunc.load_model` calls."""
    files = {name: path.read_bytes() for name in MODEL_FILES if (path := Path(folder, name)).is_file()}
    return from_files(files, (model_config or {}).get("encoder"))


def _mlmodel(intake: Intake) -> str:
    """It declares no inputs: MLflow would refuse a code for missing among numbers, or a header's spelling."""
    flavor: dict[str, Any] = {"loader_module": __name__, "python_version": platform.python_version()}
    if intake.encoder:
        flavor["config"] = {"encoder": intake.encoder}
    parameter = {"name": PROBABILITIES, "type": "boolean", "default": False, "shape": None}
    content = {
        "flavors": {"python_function": flavor},
        "mlflow_version": metadata.version("mlflow"),
        "signature": {"inputs": None, "outputs": None, "params": json.dumps([parameter])},
    }
    return yaml.safe_dump(content)


def _requirements(predictor: Predictor) -> str:
    """flce is only named in a comment, or pip would fetch whatever an index offers under that name."""
    lines = [f"# Also install flce {metadata.version('flce')} or later, from where you got it."]
    for module in ("numpy", "pandas", *predictor.libraries):
        lines.append(
            f"{PACKAGE_OF.get(module, module)}=={import_module(module).__version__.partition('+')[0]}"
        )
    return "\n".join(lines) + "\n"
