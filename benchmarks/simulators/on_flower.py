"""FedAvg in Flower's simulation runtime, with a worker on each core. It draws its own cohorts."""

import os
import sys

import flower_client
from flwr.app import ArrayRecord, ConfigRecord, Context
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation

work, model, holders = flower_client.prepared(sys.argv[1])
cohorts, server = work.settings["cohorts"], ServerApp()


@server.main()
def serve(grid: Grid, context: Context) -> None:
    strategy = FedAvg(
        fraction_train=1e-9,
        min_train_nodes=len(cohorts[0]),
        fraction_evaluate=0,
        min_available_nodes=len(holders),
    )
    result = strategy.start(
        grid,
        ArrayRecord(model.state_dict()),
        len(cohorts),
        train_config=ConfigRecord({"folder": sys.argv[1]}),
        evaluate_fn=lambda round, _: work.end_round() if round else None,
    )
    model.load_state_dict(result.arrays.to_torch_state_dict())
    work.finish(model)


resources = {
    "client_resources": {"num_cpus": 1, "num_gpus": 0},
    "init_args": {"num_cpus": len(os.sched_getaffinity(0)), "log_to_driver": False},
}
run_simulation(server, flower_client.app, len(holders), backend_config=resources)
