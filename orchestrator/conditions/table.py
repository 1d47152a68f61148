"""Every condition, by its key in a spec."""

from nyx_orch.orchestrator.conditions import (
    cookie,
    ending,
    json_value,
    log_and_callback,
    responses,
    sink_probe,
    status_and_headers,
    text,
)
from nyx_orch.orchestrator.conditions.base import Key

CONDITIONS: dict[str, type[Key]] = {
    "output_contains": text.OutputContains,
    "output_matches": text.OutputMatches,
    "stderr_contains": text.StderrContains,
    "console_contains": text.ConsoleContains,
    "json": json_value.JsonValue,
    "sink_probe": sink_probe.SinkProbe,
    "raised": ending.RaisedOneOf,
    "exit_code": ending.ExitCode,
    "signal": ending.Signal,
    "slower_than": ending.SlowerThan,
    "crashed": ending.Crashed,
    "memory_over": ending.MemoryOver,
    "http_status": status_and_headers.HttpStatus,
    "http_header": status_and_headers.HttpHeader,
    "cookie": cookie.Cookie,
    "responses": responses.Responses,
    "log_contains": log_and_callback.LogContains,
    "callback": log_and_callback.Callback,
}
