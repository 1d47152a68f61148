"""`nyx-orch schema`: print a JSON Schema."""

import click

from nyx_orch.orchestrator.spec.parse.schema import schema_text


@click.command()
@click.argument("name", type=click.Choice(["spec", "report"]), default="spec")
def command(name: str) -> None:
    """Print the JSON Schema of specs (the default) or of reports, for editors and other tools."""
    click.echo(schema_text(name), nl=False)
