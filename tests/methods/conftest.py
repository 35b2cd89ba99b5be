import pytest

from sefl_lightning.run import assembly


@pytest.fixture
def built(monkeypatch):
    """The orchestrator of each run, with the method's state before any training."""
    orchestrators = []
    build = assembly.assemble

    def keep(*arguments):
        simulation = build(*arguments)
        orchestrator = simulation.orchestrator
        state = orchestrator.method.state_dict()
        orchestrator.first_state = {name: tensor.clone() for name, tensor in state.items()}
        orchestrators.append(orchestrator)
        return simulation

    monkeypatch.setattr(assembly, "assemble", keep)
    return orchestrators
