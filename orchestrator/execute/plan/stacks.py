"""Place the env-builder's problems in the spec."""

from nyx_orch.env_builder.contract import EnvironmentRefused
from nyx_orch.orchestrator.redaction import REDACTOR
from nyx_orch.orchestrator.spec.model import Case
from nyx_orch.orchestrator.spec.problems import Problem


def problems_of(case: Case, refusal: EnvironmentRefused) -> list[Problem]:
    """They are masked here, since a cluster's worker sends them to a client that knows no env file."""
    return [
        case.problem(
            ("environment", "repos", each.repo) if each.repo else ("environment", "env_file"),
            REDACTOR.text(each.message),
            REDACTOR.text(each.hint),
            each.grant,
        )
        for each in refusal.problems
    ]
