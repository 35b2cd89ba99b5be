"""What methods share whose vehicles send changes, along which the server takes a step."""

from functools import cached_property

from sefl_lightning.federation.messages import Message, Visit
from sefl_lightning.federation.method import Task
from sefl_lightning.methods.averaging import FedAvg
from sefl_lightning.models.weights import Weights, load_weights, weights_of


class ServerStep(FedAvg):
    """Batch-norm statistics are sent whole and averaged: a step could make a variance negative."""

    server_is_stateless = False

    def __init__(self, task: Task, server_lr: float) -> None:
        super().__init__(task)
        self.server_lr = server_lr

    @cached_property
    def trainable(self) -> list[str]:
        return [name for name, _ in self.model.named_parameters()]

    def send_models(self, visits: list[Visit], models: list[Weights]) -> None:
        for visit, model in zip(visits, models, strict=True):
            for name in self.trainable:
                model[name] -= visit.model[name]
            visit.send(Message("update", model, samples=len(visit.rows)))

    def aggregate(self, messages: list[Message]) -> None:
        if messages:
            mean, weights = self.mean_of(messages).tensors, weights_of(self.model)
            direction = self.direction({name: mean[name] for name in self.trainable}, messages)
            moved = {name: weights[name] + self.server_lr * direction[name] for name in direction}
            load_weights(self.model, mean | moved)

    def direction(self, mean_change: Weights, messages: list[Message]) -> Weights:
        return mean_change
