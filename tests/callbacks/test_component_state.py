import pytest

RULE = """
    import collections, dataclasses, random
    from sefl_lightning.federation.selection import Random

    @dataclasses.dataclass
    class Note:
        turn: int = 0

    class Turns(Random):
        shared = []

        def __init__(self):
            super().__init__(1)
            self.turns, self.rng = 0, np.random.default_rng(1)
            self.notes = collections.defaultdict(list)
            self.recent, self.pick = collections.deque(maxlen=2), lambda turn: turn % 5
            self.shared.clear()
            random.seed(0), np.random.seed(0)

        def eligible(self, candidates):
            open("calls", "a").write(f"{candidates.scene.round} ")
            self.turns += 1
            self.shared.append(np.int64(self.turns))
            self.note = Note(getattr(self, "note", Note()).turn + self.rng.integers(5))
            self.notes[self.turns % 2].append({self.turns})
            self.recent.append((self.turns, torch.rand(1)))
            luck = random.randrange(5) + np.random.randint(5) + int(5 * self.recent[0][1])
            state = self.note.turn + len(self.notes[0]) + sum(self.shared) + luck
            return np.isin(np.arange(5), [self.pick(self.turns), self.pick(state)])
"""
OTHERS = """
    import dataclasses
    from sefl_lightning.coding.weights import Half
    from sefl_lightning.methods.averaging import FedAvg
    from sefl_lightning.network.channels.channel import Channel, Links

    class Fading(Half):
        scale = 1.0

        def pack(self, values, rng):
            self.scale *= 0.999
            return super().pack(values * self.scale, rng)

    @dataclasses.dataclass(kw_only=True)
    class Wearing(Channel):
        sent: int = 0

        def links(self, scene, cohort):
            return Links(*np.outer([1e6 - self.sent, 1e6, 0], np.ones(len(cohort))))

        def transmit(self, scene, cohort, sizes):
            self.sent += sizes.sum()
            return super().transmit(scene, cohort, sizes)

    class Nudging(FedAvg):
        def __init__(self, task):
            super().__init__(task)
            self.server = torch.optim.Adam(self.model.parameters())
            self.last = None

        def aggregate(self, messages):
            super().aggregate(messages)
            self.model.head.bias.grad = torch.randn(12) + (self.last[0].samples if self.last else 0)
            self.server.step()
            self.server.zero_grad()
            self.last = messages
"""


def test_a_selection_rule_is_called_once_a_round_and_resumes(own, train, resumes_exactly, tmp_path):
    settings = (*own(RULE, selection="mine.Turns"), "method=tfl", "rounds=6")
    train(*settings)
    # The last call picks those who are sent the last model.
    assert (tmp_path / "calls").read_text().split() == list("1234567")
    assert resumes_exactly(*settings).messages(round=1, sender="vehicle-1")


def test_a_codec_a_channel_and_a_method_resume_with_their_state(own, resumes_exactly):
    resumes_exactly(
        *own(OTHERS, codec="mine.Fading", channel="mine.Wearing", method="mine.Nudging")
    )


def test_state_that_cannot_be_saved_refuses_the_resume_or_uses_state_dict(own, train, break_off):
    source = """
        from sklearn.preprocessing import StandardScaler
        from sefl_lightning.federation.selection import Random

        class Learning(Random):
            def __init__(self):
                super().__init__(1)
                self.scaler = StandardScaler()

            def eligible(self, candidates):
                return np.arange(5) < self.scaler.partial_fit([[1]]).n_samples_seen_

        class Saving(Learning):
            def state_dict(self):
                return vars(self.scaler)

            def load_state_dict(self, state):
                vars(self.scaler).update(state)
    """
    settings = own(source, selection="mine.Learning")
    folder = break_off(*settings)
    with pytest.raises(SystemExit, match="its selection holds a StandardScaler"):
        train(*settings, folder=folder)
    folder.rename(folder.with_name("first"))
    settings = own(selection="mine.Saving")
    assert train(*settings, folder=break_off(*settings)).column("selected") == [1, 2, 3, 4]


SWITCHING = """
    import enum
    from sefl_lightning.federation.selection import Random

    Phase = enum.Enum("Phase", "EARLY LATE")

    class Switching(Random):
        def __init__(self):
            super().__init__(1)
            self.early, self.late, self.phase = Random(1.0), Random(0.7), Phase.EARLY
            self.now, self.last = self.early, [torch.zeros(())] * 5
            self.measures = [min, max]
            self.measure = self.measures[0]

        def __call__(self, candidates, rng):
            turn = candidates.scene.round
            self.last[turn % 5] = torch.tensor(float(turn))
            if turn == 2:
                self.now, self.phase, self.measure = self.late, Phase.LATE, self.measures[1]
            self.late.fraction *= 0.9
            state = self.now.fraction, self.early.fraction, self.phase, Phase.EARLY.value
            open("states", "a").write(f"{turn} {state} {self.last} {self.measure(1, 2)}\\n")
            return self.now(candidates, rng)

    class Cycling(Random):
        def __init__(self):
            super().__init__(1)
            self.turns = (np.arange(5) == turn % 5 for turn in range(99))

        def eligible(self, candidates):
            return next(self.turns)
"""


def test_shared_and_swapped_objects_resume_as_they_were(own, resumes_exactly, tmp_path):
    resumes_exactly(*own(SWITCHING, selection="mine.Switching"), "method=tfl")
    assert len(set((tmp_path / "states").read_text().splitlines())) == 5


def test_a_generator_is_named_as_what_cannot_be_saved(own, train, break_off):
    settings = own(SWITCHING, selection="mine.Cycling")
    with pytest.raises(SystemExit, match="holds a generator"):
        train(*settings, folder=break_off(*settings))


def test_a_callbacks_own_state_may_hold_arrays_and_deques(own, resumes_exactly):
    source = """
        from collections import deque

        class Window(lightning.Callback):
            def __init__(self):
                self.state = {"window": deque(maxlen=2), "pair": (np.zeros(1),)}

            def state_dict(self):
                return self.state

            def load_state_dict(self, state):
                self.state = state

            def on_train_epoch_end(self, trainer, module):
                self.state["window"].append(trainer.current_epoch)
                self.log("window", sum(self.state["window"]) + self.state["pair"][0][0])
    """
    assert resumes_exactly(*own(source, callbacks="mine.Window")).column("window") == [0, 1, 3, 5]
