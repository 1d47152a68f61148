"""How a command ends when it cannot do what was asked."""

from typing import IO, Any

import click

from nyx_orch.orchestrator.redaction import REDACTOR
from nyx_orch.orchestrator.report.printable import printable


class Refused(click.ClickException):
    """Wrong usage, bad input or a missing permission: nothing ran. Shown masked and safe to print."""

    exit_code = 2

    def __init__(self, message: str, details: str = "") -> None:
        super().__init__(message)
        self.details = details

    def format_message(self) -> str:
        return printable(REDACTOR.text(self.message))

    def show(self, file: IO[Any] | None = None) -> None:
        if self.details:
            click.echo(printable(REDACTOR.text(f"{self.details}\n")), err=True)
        super().show(file)
