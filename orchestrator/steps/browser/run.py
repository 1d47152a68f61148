"""Run a `browser` step: give the driver its sandbox and its job."""

import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nyx_orch.backends.contract import MIB, Layout, RunOptions
from nyx_orch.backends.host.folders import temporary_folder
from nyx_orch.backends.sandbox import Sandbox
from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.cancel import stop_if_cancelled
from nyx_orch.orchestrator.clock import MOST_STRETCH
from nyx_orch.orchestrator.languages.base import Command
from nyx_orch.orchestrator.spec.model import Step
from nyx_orch.orchestrator.steps.attempt import Attempt, StepInputs
from nyx_orch.orchestrator.steps.browser import installation
from nyx_orch.orchestrator.steps.browser.cookies import for_browser, from_browser
from nyx_orch.orchestrator.steps.browser.outcome import Told, attempt_from
from nyx_orch.orchestrator.steps.http.cookies import OWN_HOST, CookieJar
from nyx_orch.orchestrator.steps.kind import StepContext
from nyx_orch.orchestrator.steps.process.watch import ProcessWatch

if TYPE_CHECKING:
    from nyx_orch.orchestrator.steps.browser.read import Route

# Beyond the step's timeout: to start the browser, and to describe the page.
_GRACE_SECONDS = 10
# Of the image in base64 and its text together.
_MOST_SCREENSHOT = MIB


def visit(
    service: str, route: "Route", client: str | None, context: StepContext, step: Step, inputs: StepInputs
) -> Attempt:
    jar = inputs.jars.setdefault(client, CookieJar()) if client else CookieJar()
    settings = context.target.sandbox
    job = {
        "program": installation.chromium(),
        "url": inputs.names["services"][service]["url"] + route.target,
        "actions": route.actions,
        # Such a page is not clean, so what the actions need is not waited for.
        "stops_at_error": step.check is None,
        "cookies": list(for_browser(jar)),
        "hosts": (OWN_HOST, "localhost"),
        "ports": (*context.ports, *settings.allow_loopback),
        "timeout": step.timeout,
        "settle": context.target.settle,
        "max_output": settings.max_output,
        "max_screenshot": _MOST_SCREENSHOT,
    }
    seconds = step.timeout + _GRACE_SECONDS
    with Sandbox(context.backend) as sandbox:
        options = _options(context, sandbox.layout, job)
        sandbox.run(replace(options, timeout=min(seconds * MOST_STRETCH, context.max_timeout)))
        watched = ProcessWatch(sandbox, False, context.cancel).wait(seconds, None)
        outcome = sandbox.wait()
    stop_if_cancelled(context.cancel)
    told = Told(outcome.stdout.data)
    for cookies in told.all("cookies"):
        from_browser(jar, cookies)
    names = {port: name for name, port in context.environment.ports.items()}
    return attempt_from(told, outcome, watched.timed_out, names, settings.max_output)


def _options(context: StepContext, layout: Layout, job: dict[str, Any]) -> RunOptions:
    """A page may be hostile, so its browser gets no workspace, and none of the spec's paths or variables."""
    (empty := temporary_folder() / "empty").mkdir(exist_ok=True)
    driver, job_file = f"{layout.scratch}/driver.py", f"{layout.scratch}/job.json"
    files = {driver: Path(__file__).with_name("driver.py").read_bytes(), job_file: json.dumps(job).encode()}
    command = Command((sys.executable, "-S", driver, job_file))
    return replace(
        context.sandbox_options(layout, command, workspace=empty, env={}, fixtures={}),
        env={"PYTHONPATH": os.pathsep.join(map(str, installation.module_folders()))},
        files=files,
        tools=(job["program"],),
        allow_read=installation.readable(job["program"]),
        allow_write=(),
        withheld=(),
        reach_ports=context.ports,
        # Three texts and a screenshot, in JSON's longest escapes.
        max_output_bytes=16 * (3 * job["max_output"] + _MOST_SCREENSHOT),
    )
