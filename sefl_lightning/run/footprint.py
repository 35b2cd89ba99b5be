"""Whether a run can fit in this machine's memory and on its disk. The figures are lower bounds."""

from pathlib import Path

from sefl_lightning.federation.orchestrator import Orchestrator
from sefl_lightning.models.weights import size_in_bytes
from sefl_lightning.storage.room import require_disk, require_memory


def require_room(orchestrator: Orchestrator, folder: Path) -> None:
    method = orchestrator.method
    state = size_in_bytes(dict(method.state_dict()))
    rows = max(orchestrator.holdings, key=len)
    uploads = orchestrator.first_cohort_size * size_in_bytes(method.typical_upload(rows).tensors)
    needed = state + uploads + method.vehicle_memory()
    cure = "Lower batch_size, encoder.image_size or selection.fraction."
    require_memory(method.task.device, needed, "This run", cure)
    saved_model = size_in_bytes(dict(method.classifier().state_dict()))
    require_disk(folder, saved_model + 2 * state, "The checkpoint and the model", "hydra.run.dir")
