"""FedBuff (Nguyen et al., 2022): the server steps whenever a buffer of changes is full."""

from sefl_lightning.core.checks import Count, Fraction, Positive
from sefl_lightning.core.errors import require
from sefl_lightning.federation.messages import Message
from sefl_lightning.federation.method import Task
from sefl_lightning.methods.server_step import ServerStep
from sefl_lightning.models.weights import Weights


class FedBuff(ServerStep):
    def __init__(
        self, task: Task, server_lr: Positive, buffer: Count, staleness_exponent: Fraction = 0.5
    ) -> None:
        require(
            buffer <= task.holders,
            f"A buffer of {buffer} cannot fill from {task.holders} vehicles. Lower method.buffer.",
        )
        super().__init__(task, server_lr)
        self.quorum = self.buffer_size = buffer
        self.staleness_exponent = staleness_exponent

    def _share_in_mean(self, message: Message) -> float:
        """Every change counts alike but for its age."""
        return message.weight / (1 + message.staleness) ** self.staleness_exponent

    def direction(self, mean_change: Weights, messages: list[Message]) -> Weights:
        """A stale change shortens the step."""
        length = sum(map(self._share_in_mean, messages)) / self.buffer_size
        return {name: change * length for name, change in mean_change.items()}
