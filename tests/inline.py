"""Running the command in this process, to spare each call the start of another."""

import io
import json
from contextlib import redirect_stdout

from p2pgrid.cli import app
from p2pgrid.model.errors import UserError


def command(*arguments):
    """What it prints, and its error."""
    with redirect_stdout(io.StringIO()) as printed:
        try:
            app(list(map(str, arguments)), standalone_mode=False)
        except UserError as error:
            return printed.getvalue(), str(error)
    return printed.getvalue(), None


def output(*arguments):
    printed, error = command(*arguments)
    assert error is None
    return printed


def document(*arguments):
    return json.loads(output(*arguments, "--json"))


def be_impatient(monkeypatch):
    """For a grid that is not running."""
    monkeypatch.setattr("p2pgrid.fleet.operator._JOIN_PROBES", 0)
    monkeypatch.setattr("p2pgrid.fleet.operator._LEAST_JOIN_S", 0)
