"""sefl-dashboard: a Weights & Biases workspace with the report's comparisons."""

import argparse
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from sefl_lightning.core.errors import InputError, exit_with_cause, require

if TYPE_CHECKING:
    from wandb_workspaces.workspaces import Workspace

MAX_RUNS = 100


def build_workspace(entity: str, project: str, sweep: str | None = None) -> "Workspace":
    """Nothing is sent until it is saved."""
    import wandb_workspaces.reports.v2 as panels
    import wandb_workspaces.workspaces as views

    def curve(title: str, *metrics: str, x: str = "round") -> panels.LinePlot:
        return panels.LinePlot(
            title=title,
            x=x,
            y=list(metrics),
            log_x=x.endswith("_bytes"),
            groupby_aggfunc="mean",
            groupby_rangefunc="minmax",
        )

    def bars(title: str, *metrics: str) -> panels.BarPlot:
        return panels.BarPlot(title=title, metrics=list(metrics), groupby_aggfunc="mean")

    def scatter(title: str, key: str, metric: str, log_x: bool = False) -> panels.ScatterPlot:
        x, y = panels.Config(key), panels.SummaryMetric(metric)
        return panels.ScatterPlot(title=title, x=x, y=y, log_x=log_x)

    sections: dict[str, list] = {
        "Accuracy": [
            bars("Final accuracy", "test_accuracy"),
            scatter("Accuracy by delay threshold", "channel.threshold", "test_accuracy"),
            scatter("Accuracy by Dirichlet alpha", "partition.alpha", "test_accuracy", True),
            curve("Accuracy against rounds", "test_accuracy"),
            curve("Accuracy against bytes", "test_accuracy", x="traffic_bytes"),
            curve("Accuracy against simulated seconds", "test_accuracy", x="simulated_seconds"),
            curve("Macro F1", "test_macro_f1"),
            curve("Macro precision", "test_macro_precision"),
            curve("Macro recall", "test_macro_recall"),
        ],
        "Cost": [
            bars("Traffic (MiB)", "traffic_mib"),
            bars("Set-up (bytes)", "setup_bytes"),
            bars("Simulated seconds a round", "seconds_a_round"),
            bars("Compute and communication (s)", "compute_seconds", "communication_seconds"),
            curve("Energy so far (J)", "energy_joules"),
        ],
        "Uploads so far": [
            curve(fate.capitalize(), fate) for fate in ("late", "dropped", "lost", "diverged")
        ],
        "Roadside units": [
            curve("Accuracy against global rounds", "test_accuracy", x="global_rounds"),
            curve("Accuracy against local steps", "test_accuracy", x="local_steps"),
            scatter("Seconds a round by fleet size", "vehicles", "seconds_a_round"),
            scatter("The run's energy (J) by fleet size", "vehicles", "energy_joules"),
            curve("Vehicles in range and selected", "in_range", "selected"),
            curve("Handovers and departures so far", "handovers", "left_coverage"),
        ],
    }
    return views.Workspace(
        entity=entity,
        project=project,
        # A view's name may hold no symbols.
        name=re.sub(r"[^\w.-]+", " ", f"sefl-lightning {sweep or ''}").strip(),
        sections=[
            views.Section(name=name, panels=own, is_open=True) for name, own in sections.items()
        ],
        settings=views.WorkspaceSettings(x_axis="round", max_runs=MAX_RUNS),
        runset_settings=views.RunsetSettings(
            # Two sweeps can give one name to different settings. The hash keeps them apart.
            groupby=[views.Config("setting"), views.Config("config_hash")],
            filters=f"Metric('Group') == {sweep!r}" if sweep else "",
        ),
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="sefl-dashboard", description="Create a Weights & Biases workspace for your runs."
    )
    parser.add_argument("--project", default="sefl-lightning", help="default: sefl-lightning")
    parser.add_argument("--entity", help="a user or team (default: your key's own)")
    parser.add_argument("--sweep", help="show only the sweep whose folder has this name")
    arguments = parser.parse_args(argv)
    with exit_with_cause():
        print(_create(arguments.entity, arguments.project, arguments.sweep))


def _create(entity: str | None, project: str, sweep: str | None) -> str:
    import wandb

    try:
        require(
            wandb.login(prompt=False, verify=False),
            "There is no Weights & Biases key, or WANDB_MODE is offline. Run wandb login, or set "
            "WANDB_API_KEY. sefl-report needs neither.",
        )
        entity = entity or wandb.Api().default_entity
        require(entity, "Your key has no default entity. Name one with --entity.")
        return build_workspace(str(entity), project, sweep).save().url
    except (wandb.errors.Error, ValueError) as error:
        raise InputError(
            f"Weights & Biases refused or cannot be reached ({error}). Check the key, --entity, "
            "and that --project has a run."
        ) from None
