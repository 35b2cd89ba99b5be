"""A module of its own, so that each of Ray's workers loads the data and the model only once."""

from functools import cache

from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from torch import nn
from work import Work

app = ClientApp()


@cache
def prepared(folder: str) -> tuple[Work, nn.Module, list[int]]:
    work = Work(folder)
    return work, work.model(), [client for client, rows in enumerate(work.holdings) if len(rows)]


@app.train()
def train(message: Message, context: Context) -> Message:
    work, model, holders = prepared(message.content["config"]["folder"])
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    count = work.train(model, holders[int(context.node_config["partition-id"])])
    reply = {
        "arrays": ArrayRecord(model.state_dict()),
        "metrics": MetricRecord({"num-examples": count}),
    }
    return Message(RecordDict(reply), reply_to=message)
