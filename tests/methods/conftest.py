import pytest

from sefl_lightning.run import assembly


@pytest.fixture
def built(monkeypatch):
    """The orchestrator of each run, with the method's state before any training."""
    orchestrators = []
    build = assembly.build_orchestrator

    def keep(*arguments):
        orchestrator = build(*arguments)
        state = orchestrator.method.state_dict()
        orchestrator.first_state = {name: tensor.clone() for name, tensor in state.items()}
        orchestrators.append(orchestrator)
        return orchestrator

    monkeypatch.setattr(assembly, "build_orchestrator", keep)
    return orchestrators
