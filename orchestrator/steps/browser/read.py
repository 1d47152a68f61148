"""A `browser` step as data: a page, and what to do on it."""

from dataclasses import dataclass

from msgspec import Struct

from nyx_orch.backends.contract import Feature
from nyx_orch.orchestrator.conditions.base import Shows, Trait
from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.model import Step
from nyx_orch.orchestrator.spec.templates.deferred import Deferred
from nyx_orch.orchestrator.steps.attempt import Attempt, StepInputs
from nyx_orch.orchestrator.steps.browser import installation
from nyx_orch.orchestrator.steps.http.message import read_message
from nyx_orch.orchestrator.steps.kind import StepContext, StepKind, StepScope

_PAGE = Shows(
    "a `browser` step",
    frozenset({Trait.HTTP, Trait.CONSOLE}),
    "use `console_contains`, `callback` or `output_contains`",
)


class Route(Struct, frozen=True):
    target: str
    # Each is "fill", "click" or "wait", a selector, and the text to fill in.
    actions: tuple[tuple[str, str, str], ...]


@dataclass(frozen=True, kw_only=True)
class BrowserVisit(StepKind):
    service: str
    route: Deferred[Route]
    client: str | None
    features = (Feature.BROWSER,)

    @property
    def shows(self) -> Shows:
        return _PAGE

    @property
    def asked_service(self) -> str:
        return self.service

    @property
    def cookie_jar(self) -> str | None:
        return self.client

    def missing(self) -> list[tuple[str, str]]:
        return list(installation.missing())

    def takes_payload(self, step: Step) -> bool:
        return "payload" in self.route.uses

    def attempt(self, context: StepContext, step: Step, inputs: StepInputs) -> Attempt:
        from nyx_orch.orchestrator.steps.browser.run import visit

        return visit(self.service, self.route.resolve(inputs.names), self.client, context, step, inputs)

    def is_clean(self, attempt: Attempt) -> bool:
        return attempt.seen.http_status is not None and attempt.seen.http_status < 400


def read(step: Field, scope: StepScope) -> BrowserVisit:
    browser = step["browser"]
    visit = BrowserVisit(
        service=browser.get("service", scope.read_service, ""),
        route=browser.deferred(_read_route, scope.names, pinned=True),
        client=browser.get("client", Field.fixed_text, None),
    )
    step.pin(visit)
    return visit


def _read_route(field: Field) -> Route:
    target = read_message(field).target
    # Anything else would become a part of the host's name.
    if not target.startswith("/") and not field.scope.is_trial:
        raise field["path"].error("a path starts with `/`", 'write it as "/{{ payload }}"')
    return Route(target, field.get("actions", lambda actions: actions.each(_read_action), ()))


def _read_action(field: Field) -> tuple[str, str, str]:
    kind = field.one_of("fill", "click", "wait") or ""
    if ("with" in field) != (kind == "fill"):
        raise field.error("`fill` and `with` go together", "write {fill: SELECTOR, with: TEXT}")
    return kind, field[kind].marker(), field.get("with", Field.text, "")
