"""A `run` step: an `sh` script, or a list of arguments."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise

from nyx_orch.backends.contract import Layout
from nyx_orch.orchestrator.languages.base import Command
from nyx_orch.orchestrator.languages.read import read_bare_script
from nyx_orch.orchestrator.languages.slots import PATH_VARIABLE
from nyx_orch.orchestrator.languages.table import LANGUAGES
from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.fields.values import read_word
from nyx_orch.orchestrator.spec.model import Runtime, Step
from nyx_orch.orchestrator.spec.templates.deferred import Deferred
from nyx_orch.orchestrator.spec.templates.rendering import Names
from nyx_orch.orchestrator.steps.kind import StepScope
from nyx_orch.orchestrator.steps.process.code import ScriptProcess
from nyx_orch.orchestrator.steps.process.run import Process, ProcessRun

_LONE_VARIABLE = re.compile(r"\$\{?(NYX_\w+)\}?")
_CODE_FOLLOWS = re.compile(r"-[a-z]*[ce]|--eval")


@dataclass(frozen=True, kw_only=True)
class Argv(Process):
    words: Deferred[tuple[str, ...]]
    # By position: words that are just `$NYX_...`. No shell stands between to fill them in.
    variables: Mapping[int, str] = field(default_factory=dict, hash=False)

    def takes_payload(self, step: Step) -> bool:
        code = (word for flag, word in pairwise(self.words.sample) if _CODE_FOLLOWS.fullmatch(flag))
        reads_path = any(PATH_VARIABLE in word for word in (*code, *self.variables.values()))
        return reads_path or "payload" in self.words.uses or super().takes_payload(step)

    def command(self, run: ProcessRun, layout: Layout) -> Command:
        known = run.variables(layout) | {"NYX_VIEW": layout.view}
        words = enumerate(self.words.resolve(run.inputs.names))
        return Command(tuple(known.get(self.variables.get(at, ""), word) for at, word in words))


def read(step: Field, scope: StepScope) -> Process:
    if "in" in step:
        from nyx_orch.orchestrator.steps import in_service

        return in_service.read(step, scope, _read_process(step, scope))
    return _read_process(step, scope)


def _read_process(step: Field, scope: StepScope) -> Process:
    if isinstance(step["run"].value, list):
        return read_argv(step["run"], scope.names)
    script = read_bare_script(step["run"], LANGUAGES["sh"])
    return ScriptProcess(lang="sh", runtime=Runtime("sh"), script=script, code_at=("run",))


def read_argv(words: Field, names: Names) -> Argv:
    lone = (_LONE_VARIABLE.fullmatch(word) for word in words.each(Field.as_typed))
    variables = {position: found[1] for position, found in enumerate(lone) if found}
    deferred = words.deferred(_read_words, names)
    # The other arguments may choose the target, as `env` may.
    for position, before in enumerate(("", *deferred.sample[:-1])):
        if _CODE_FOLLOWS.fullmatch(before) or "payload" in words[position].deferred(read_word, names).uses:
            words[position].deferred(read_word, names, pinned=True)
    return Argv(words=deferred, variables=variables)


def process_of(step: Step) -> Process:
    """A step with no sandbox of its own gets that of a `run` step."""
    return step.action if isinstance(step.action, Process) else Argv(words=Deferred(("sh",)))


def _read_words(words: Field) -> tuple[str, ...]:
    return words.each(read_word)
