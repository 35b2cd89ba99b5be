import csv
import io
import logging
import sys

import pytest

from sefl_lightning.cli import predict


@pytest.fixture
def command(monkeypatch, capsys, caplog):
    def call(module, *arguments):
        # A run in this process has left Hydra's handler behind, which prints to standard output.
        monkeypatch.setattr(logging.getLogger(), "handlers", [caplog.handler])
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["sefl", *map(str, arguments)])
        module.main()
        return capsys.readouterr().out

    return call


@pytest.fixture
def table(command):
    """The rows that sefl-predict prints."""
    return lambda *arguments: list(csv.DictReader(io.StringIO(command(predict, *arguments))))
