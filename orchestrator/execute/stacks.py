"""Between a spec and the env-builder: what is asked of it, and where its objections belong."""

from dataclasses import replace
from pathlib import Path

from nyx_orch.env_builder.contract import EnvironmentRefused, StackRequest
from nyx_orch.orchestrator.spec.model import Case, Target
from nyx_orch.orchestrator.spec.permissions import Permissions
from nyx_orch.orchestrator.spec.problems import Problem
from nyx_orch.orchestrator.spec.templates import Names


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
        may_read=lambda path: permissions.may_read(path, spec_folder),
        allow_host_access=permissions.host_access,
        allow_install=permissions.install,
        passed_env=permissions.env,
    )


def problems_of(case: Case, refusal: EnvironmentRefused) -> list[Problem]:
    return [
        case.problem(
            ("environment", "repos", each.repo) if each.repo else ("environment", "env_file"),
            each.message,
            each.mend,
        )
        for each in refusal.objections
    ]
