"""The process that holds ns-3. It answers each line of JSON with one.

ns-3's bindings bring a compiler and global state, which are best kept away from PyTorch's.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any


def main() -> None:
    # What ns-3 prints must not be taken for an answer.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    from ns import ns

    ns.cppyy.cppdef(Path(__file__).with_name("ns3_cells.cc").read_text("utf-8"))
    cells = ns.cppyy.gbl.sefl
    world: Any = None
    for request in map(json.loads, sys.stdin):
        if "settings" in request:
            if world is not None:
                world.Close()
            settings = cells.Settings()
            for name, value in request["settings"].items():
                setattr(settings, name, value)
            world = cells.World(settings)
        for method, *arguments in request.get("calls", ()):
            getattr(world, method)(*arguments)
        flows = [world.Get(number) for number in request.get("report", ())]
        report = [(flow.left, flow.heard, flow.airtime, flow.ended) for flow in flows]
        print(json.dumps(report), file=answers, flush=True)
    # Unloading ns-3 takes seconds, and nothing is left to save.
    os._exit(0)


if __name__ == "__main__":
    main()
