"""How a command ends when it cannot do what was asked."""

import click


class Refused(click.ClickException):
    """Wrong usage, bad input or a missing permission: nothing ran."""

    exit_code = 2
