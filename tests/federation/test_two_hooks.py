import pytest
import torch

SOURCE = """
    from sefl_lightning.federation.messages import Message
    from sefl_lightning.federation.method import FederatedMethod
    from sefl_lightning.models.weights import average, load_weights

    class Least(FederatedMethod):
        def on_vehicles(self, visits):
            for visit, model in zip(visits, self.train_on_vehicles(visits)):
                visit.send(Message("model", model, samples=len(visit.rows)))

        def aggregate(self, messages):
            shares = [message.samples for message in messages]
            load_weights(self.model, average([message.tensors for message in messages], shares))

    class Greeting(Least):
        def introduce(self, visit):
            visit.exchange_up("hello", {"counts": torch.zeros(1000)})
            visit.exchange_down("welcome", {"counts": torch.zeros(10)})
            visit.flops += 1e12
"""


def test_a_method_needs_two_hooks_and_no_more(own, train):
    run = train(*own(SOURCE, method="mine.Least"), "channel=ideal")
    torch.testing.assert_close(run.weights, train("method=tfl", "channel=ideal").weights)


def test_an_introduction_without_a_send_is_charged(own, train):
    silent, greeting = (
        train(*own(SOURCE, method=f"mine.{name}"), "channel=ideal").result
        for name in ("Least", "Greeting")
    )
    extra = [
        greeting[key] - silent[key] for key in ("uplink_bytes", "downlink_bytes", "compute_seconds")
    ]
    assert extra == pytest.approx([5 * 4000, 5 * 40, 1])


def test_an_aggregation_rule_serves_any_method_that_averages(own, train, refusal):
    source = """
        class Largest:
            def __call__(self, models, shares):
                return {name: torch.full_like(own, max(shares)) for name, own in models[0].items()}
    """
    settings = (*own(source, aggregation="mine.Largest"), "partition=iid", "rounds=1")
    run = train(*settings, "method=tfl", "channel=ideal")
    most = max(int(row["train_samples"]) for row in run.table("vehicles"))
    assert (run.weights["head.0.bias"] == most).all()
    assert "aggregates no models" in refusal(*settings, "method=sefl")


def test_a_methods_own_loss_is_charged(own, train):
    source = """
        from sefl_lightning.methods.averaging import FedAvg

        class Costly(FedAvg):
            def on_vehicles(self, visits):
                loss = lambda scores, _: (scores @ torch.zeros(12, 10_000))[:, 0]
                self.send_models(visits, self.train_on_vehicles(visits, loss=loss))
    """
    settings = ("vehicles=1", "channel=ideal", "rounds=1")
    costly, plain = (
        train(*own(source, method="mine.Costly"), *settings),
        train("method=tfl", *settings),
    )
    extra = costly.result["compute_seconds"] - plain.result["compute_seconds"]
    assert extra * 1e12 == pytest.approx(3 * 2 * 12 * 10_000 * 480)
