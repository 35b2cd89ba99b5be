"""Searches for FedProx's settings with Optuna: python search.py [TRIALS]

A trial is judged on validation data, so the test data plays no part in the choice.
"""

import sys

import optuna

from sefl_lightning import api

SETTING = ("method=fedprox", "data=drawn", "partition=dirichlet", "rounds=5", "logger=csv")


def validation_accuracy(trial):
    rate = trial.suggest_float("lr", 0.001, 0.05, log=True)
    mu = trial.suggest_float("mu", 0.001, 1, log=True)
    return api.validation_score(*SETTING, f"optimizer.lr={rate}", f"method.mu={mu}")


if __name__ == "__main__":
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(validation_accuracy, n_trials=int(sys.argv[1]) if sys.argv[1:] else 20)
    print(f"Best: {study.best_params}, with a validation accuracy of {study.best_value:.1%}")
