"""Small valid specs to vary, and ways to load or run them."""

from pathlib import Path

import pytest
import yaml

from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.spec.problems import InvalidSpecs
from nyx_orch.orchestrator.spec.read.cases import Overrides
from nyx_orch.orchestrator.spec.read.loader import load_specs
from support.command import apply, write

HEAD = "apiVersion: nyx-orch/v1\nkind: Harness\nname: one\n"
PLAIN = (
    HEAD
    + """\
harness:
  lang: python
  invoke: print(@PAYLOAD)
payload: bad
control: good
oracle: {output_contains: bad}
"""
)


def harness(invoke="print(@PAYLOAD)", lang="python", code=None, **keys):
    """A key that is given as None is left out."""
    spec = {
        "apiVersion": "nyx-orch/v1",
        "kind": "Harness",
        "name": "one",
        "harness": {"lang": lang} | ({"invoke": invoke} if invoke else {}) | (code or {}),
        "payload": "bad",
        "control": "good",
        "oracle": {"output_contains": "HIT"},
    }
    return _completed(spec | keys)


def chain(*steps, **keys):
    numbered = [{"id": f"s{number}"} | step for number, step in enumerate(steps)]
    spec = {"apiVersion": "nyx-orch/v1", "kind": "Chain", "name": "one", "steps": numbered}
    return _completed(spec | {"oracle": {"output_contains": "HIT"}} | keys)


def _completed(spec):
    """One with no baseline accepts silence, unless it is given `expect=None`."""
    spec = spec if spec.get("baseline") else {"expect": "not_confirmed"} | spec
    return {key: value for key, value in spec.items() if value is not None}


class _QuotingDumper(yaml.SafeDumper):
    """Quotes all text, so that none is read as a number."""


_QuotingDumper.add_representer(
    str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, '"')
)


def save(folder, spec, name="spec.yaml"):
    path = Path(folder, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(spec, dict):
        spec = yaml.dump(spec, Dumper=_QuotingDumper, sort_keys=False, width=10**9)
    path.write_bytes(spec if isinstance(spec, bytes) else spec.encode())
    return path


def load(folder, spec, name="spec.yaml", variables=None, **granted):
    permissions = Permissions(current_folder=Path(folder), **granted)
    return load_specs([str(save(folder, spec, name))], permissions, Overrides(variables or {}))


def errors(folder, spec, **options):
    with pytest.raises(InvalidSpecs) as invalid:
        load(folder, spec, **options)
    return invalid.value.problems


def run_one(folder, spec, *flags, **options):
    _, (result,) = apply(save(folder, spec).name, *flags, cwd=folder, **options)
    return result


def run_table(folder, table, *flags, files=None, **options):
    """Run each spec of {name: (wanted, spec)} in one command, and give the results by name."""
    write(folder, files or {})
    for name, (_, spec) in table.items():
        save(folder, spec | {"name": name}, f"{name}.spec.yaml")
    _, results = apply(*(f"{name}.spec.yaml" for name in table), *flags, cwd=folder, **options)
    return {result["name"]: result for result in results}


def outcome(result):
    """Such as "not_confirmed rejected at s1", as tables write what they want."""
    return f"{result['verdict']} {result['reason']}" + (
        f" at {result['broke_at']}" if result["broke_at"] else ""
    )
