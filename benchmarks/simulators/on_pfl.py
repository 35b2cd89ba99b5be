"""FedAvg in pfl-research. Under torchrun, it shares each cohort between the processes."""

import itertools
import os
import sys

import numpy as np
import torch
from pfl.aggregate.simulate import SimulatedBackend
from pfl.aggregate.weighting import WeightByDatapoints
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data.dataset import Dataset
from pfl.data.federated_dataset import FederatedDataset
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Metrics
from pfl.model.pytorch import PyTorchModel
from work import Work

work = Work(sys.argv[1])
cohorts, network = work.settings["cohorts"], work.model()
network.loss = lambda inputs, labels: torch.nn.functional.cross_entropy(network(inputs), labels)
network.metrics = lambda *_, **__: {}
clients = itertools.cycle(itertools.chain(*cohorts))


class Clock(TrainingProcessCallback):
    def after_central_iteration(self, *_: object, **__: object) -> tuple[bool, Metrics]:
        work.end_round()
        return False, Metrics()


def dataset(client: int) -> Dataset:
    return Dataset(work.samples(np.random.permutation(work.holdings[client])))


model = PyTorchModel(network, work.optimizer, torch.optim.SGD(network.parameters(), lr=1))
sizes = {client: len(rows) for client, rows in enumerate(work.holdings)}
users = FederatedDataset(dataset, lambda: next(clients), sizes if "RANK" in os.environ else None)
FederatedAveraging().run(
    # Its evaluation of every user, before and after training, is turned off but for round 1.
    NNAlgorithmParams(len(cohorts), len(cohorts) + 1, len(cohorts[0]), None),
    SimulatedBackend(users, None, [WeightByDatapoints()]),
    model,
    NNTrainHyperParams(
        local_num_epochs=1,
        local_learning_rate=work.settings["lr"],
        local_batch_size=work.batch_size,
    ),
    NNEvalHyperParams(local_batch_size=None),
    callbacks=[Clock()],
    send_metrics_to_platform=False,
)
if os.environ.get("RANK", "0") == "0":
    work.finish(network)
