"""FedAvg that logs how far vehicles drift. The values reach rounds.csv and every logger."""

from sefl_lightning.methods.averaging import FedAvg
from sefl_lightning.models.weights import as_vector


class Drift(FedAvg):
    def on_vehicles(self, visits):
        models = self.train_on_vehicles(visits)
        for visit, model in zip(visits, models, strict=True):
            # A name that is logged several times in a round is recorded as the mean.
            self.log("drift", (as_vector(model) - as_vector(visit.model)).norm())
        self.send_models(visits, models)

    def aggregate(self, messages):
        self.log("arrivals", float(len(messages)))
        super().aggregate(messages)
