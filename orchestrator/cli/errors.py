"""How a command ends when it cannot do what was asked."""

from typing import IO, Any

import click


class Refused(click.ClickException):
    """Wrong usage, bad input or a missing permission: nothing ran."""

    exit_code = 2

    def __init__(self, message: str, details: str = "") -> None:
        super().__init__(message)
        self.details = details

    def show(self, file: IO[Any] | None = None) -> None:
        if self.details:
            click.echo(f"{self.details}\n", err=True)
        super().show(file)
