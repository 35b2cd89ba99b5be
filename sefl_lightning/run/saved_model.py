"""A run's model file."""

from pathlib import Path

from sefl_lightning.federation.method import FederatedMethod
from sefl_lightning.models.model_file import SavedModel, save_model
from sefl_lightning.run.options import Config


def save_run_model(
    path: Path, method: FederatedMethod, config: Config, environment: Config
) -> None:
    classifier, task = method.classifier(), method.task
    frozen = not set(classifier.encoder.parameters()) <= set(method.parameters())
    precision: str = environment["inference_precision" if frozen else "precision"]
    precision = {"bf16-mixed": "bf16", "32-true": "fp32"}.get(precision, precision)
    shrink_to = getattr(task.data, "shrink_to", None)
    model = SavedModel(classifier, list(task.objective.classes), shrink_to, precision)
    save_model(path, model, config["encoder"])
