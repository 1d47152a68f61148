"""Between a spec and the env-builder: what is asked of it, and where its objections belong."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from nyx_orch.env_builder.contract import EnvironmentRefused, StackRequest
from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.redaction import REDACTOR, secrets_among
from nyx_orch.orchestrator.spec.model import Case, Target
from nyx_orch.orchestrator.spec.problems import Problem
from nyx_orch.orchestrator.spec.templates.rendering import Names


def request_for(
    target: Target, permissions: Permissions, spec_folder: Path, names: Names | None = None
) -> StackRequest:
    """With no names of a pass, the made-up ones stand in."""
    environment = target.environment
    return StackRequest(
        repos=tuple(
            replace(each.repo, env=each.env.resolve(names) if names else each.env.sample)
            for each in environment.repos
        ),
        env_file=environment.env_file,
        pull=environment.pull,
        allowed_credentials=environment.allowed_credentials,
        named_services=tuple(target.named_services),
        mask=_mask,
        may_read=lambda path: permissions.may_read(path, spec_folder),
        withheld=lambda folder: permissions.withheld(folder, spec_folder),
        allow_host_access=permissions.host_access,
        allow_install=permissions.install,
        passed_env=permissions.env,
    )


def _mask(values: Mapping[str, str], every: bool) -> list[str]:
    secrets = secrets_among(values)
    others = list(values.values()) if every else []
    REDACTOR.add(secrets)
    REDACTOR.add(others, whole_words=True)
    return secrets + others


def problems_of(case: Case, refusal: EnvironmentRefused) -> list[Problem]:
    """They are masked here, since a cluster's worker sends them to a client that knows no env file."""
    return [
        case.problem(
            ("environment", "repos", each.repo) if each.repo else ("environment", "env_file"),
            REDACTOR.text(each.message),
            REDACTOR.text(each.hint),
        )
        for each in refusal.problems
    ]
