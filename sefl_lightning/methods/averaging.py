"""Vehicles train a model and the server averages it: FedAvg, and SeFL's baseline TFL."""

from torch import nn

from sefl_lightning.federation.messages import Message, Visit
from sefl_lightning.federation.method import FederatedMethod, Task
from sefl_lightning.models.weights import Weights, load_weights
from sefl_lightning.training.inputs import Inputs


class Averaging(FederatedMethod):
    """Aggregates `model`, whatever it is, with shares of sample count times staleness weight."""

    server_is_stateless = True

    def __init__(
        self, task: Task, model: nn.Module | None = None, inputs: Inputs | None = None
    ) -> None:
        super().__init__(task, model, inputs)
        self.aggregation = task.make_aggregation()

    def on_vehicles(self, visits: list[Visit]) -> None:
        self.send_models(visits, self.train_on_vehicles(visits))

    def send_models(self, visits: list[Visit], models: list[Weights]) -> None:
        for visit, model in zip(visits, models, strict=True):
            visit.send(Message("model", model, samples=len(visit.rows)))

    def aggregate(self, messages: list[Message]) -> None:
        if messages:
            load_weights(self.model, self.mean_of(messages).tensors)

    def _share_in_mean(self, message: Message) -> float:
        return message.samples * message.weight

    def mean_of(self, messages: list[Message]) -> Message:
        shares = [self._share_in_mean(message) for message in messages]
        self.server_flops += 2 * len(messages) * self.model_profile.parameters
        mean = self.aggregation([message.tensors for message in messages], shares)
        return Message("model", mean, samples=sum(shares))


class FedAvg(Averaging):
    """The whole network trains, batch-norm statistics included."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
