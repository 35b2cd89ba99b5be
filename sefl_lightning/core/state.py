"""Parts of the simulation that a checkpoint must hold."""

from typing import Any, ClassVar


class Stateful:
    saved: ClassVar[tuple[str, ...]] = ()
    """The attributes that change during a run. Renaming one changes the checkpoint format."""

    def state_dict(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in self.saved}
        return {
            name: part.state_dict() if isinstance(part, Stateful) else part
            for name, part in parts.items()
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for name in self.saved:
            if isinstance(part := getattr(self, name), Stateful):
                part.load_state_dict(state_dict[name])
            else:
                setattr(self, name, state_dict[name])
