"""Find a process's crashes: fatal signals, sanitizers' reports and panics."""

import re
import signal
from collections.abc import Iterator, Sequence
from itertools import islice

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.observations import Crash, Observation
from nyx_orch.orchestrator.spec.problems import cut_after

_FAULTS = {
    "Segmentation fault": signal.SIGSEGV,
    "Aborted": signal.SIGABRT,
    "Bus error": signal.SIGBUS,
    "Floating point exception": signal.SIGFPE,
    "Illegal instruction": signal.SIGILL,
    "Trace/breakpoint trap": signal.SIGTRAP,
}
# A sandbox or the host may have sent these.
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGSYS, signal.SIGXCPU, signal.SIGXFSZ)
_SIGNAL_NAMES = "|".join(each.name for each in _FAULTS.values())
_UNDEFINED = "undefined-behavior: "
# A place in C, its kin, a header without an extension, or what a parser generator reads.
_C_SOURCE = (
    r"(?i)(?:.*/)?(?:[^.]+|.+\.(?:[chit](?:c|h|pp|xx|\+\+)?|mm?|cu|in[cl]|tcc|def|yy?|ll?|rl|re):[\d:]+)"
)
# How each report begins, and the kind of crash that it tells of. `at` is a place in the code.
_REPORTS = {
    r"(?:==\d+== ?ERROR|==\d+==WARNING|WARNING(?=: Thread)): (?P<tool>\w+Sanitizer|libFuzzer): "
    r"(?P<what>[\w-]+(?: (?!on |at |after )[a-z-]+){0,5})": "{what} ({tool})",
    r"SUMMARY: (?P<tool>\w+Sanitizer): (?P<what>[A-Za-z]+(?:-[a-z]+)+)": "{what} ({tool})",
    r"(?<!\S)(?P<at>\S{1,500}:\d+|<unknown>): runtime error: (?P<what>.+)": _UNDEFINED + "{what}",
    r"thread '.{0,200}' (?:\(\d+\) )?panicked at (?:(?P<at>\S+):\n)?(?P<what>.*)": "panic: {what}",
    r"thread '.{0,200}' (?:\(\d+\) )?has overflowed its stack": "stack-overflow",
    r"(?m)^(?P<what>(?:panic|fatal error): .+)\n(?:.*\n){0,40}?goroutine \d+ .*\[.+\]:": "{what}",
    # As Python and cargo tell of a child.
    rf"(?:died with <Signals\.|\(signal: \d+, )(?P<what>{_SIGNAL_NAMES}):": "{what}",
    # As Go and the JVM tell of a fault in native code, which they catch.
    rf"(?m)^(?:#  )?(?P<what>{_SIGNAL_NAMES})(?:: [a-z /-]+\nPC=0x| \(0x\w+\) at pc=0x)": "{what}",
    # As Ruby does.
    rf"\[BUG\] (?P<words>{'|'.join(_FAULTS)}) at 0x": "",
    # As Bash and dash tell of a child.
    rf"(?m)(?:(?P<bash>\b\d+ )|^)(?P<words>{'|'.join(_FAULTS)})(?(bash) |(?: \(core dumped\))?$)": "",
}
# A frame of a sanitizer, of Rust and of Go.
_FRAME = (
    r"(?m)^ *#\d+ (?:0x\w+ in )?(?!0x)(.+) (\S+:\d+|\(\S+\))"
    r"|^ *\d+: (.+)\n +at (\S+)"
    r"|^(\S+)\(.*\)\n\t(\S+:\d+)"
)
_RUNTIME_FRAME = r"__(?:interceptor|libc|[a-z]+san)_|_start |runtime\.|panic |.* /rustc/"
_MOST_REPORTS = 20
_MOST_FRAMES = 3
_LONGEST_TEXT = 300


def with_crashes(seen: Observation, sent: Sequence[bytes], view: str, is_shell: bool) -> Observation:
    """`sent` is what the process was given, and may only have printed again."""
    given = [each.decode(errors="replace").strip() for each in sent]
    found: list[Crash] = []
    for stream in (seen.stderr, seen.output):
        if text := stream.data.decode(errors="replace"):
            found += _reported(text, given, view)
    found += _signalled(seen, is_shell)
    # Neither proves a crash alone, but a shell's word and its exit code do together.
    in_doubt = [crash.kind for crash in found if crash.doubt]
    if seen.exit_code == 128 + signal.SIGABRT and in_doubt.count(_kind(signal.SIGABRT)) > 1:
        found.append(Crash(_kind(signal.SIGABRT)))
    seen = replace(seen, crashes=tuple(dict.fromkeys(found)))
    if seen.crash and not (seen.signal and seen.crash.kind == _kind(seen.signal)):
        return replace(seen, ending=f"{seen.ending}, after a crash: {seen.crash}")
    return seen


def _reported(text: str, given: Sequence[str], view: str) -> Iterator[Crash]:
    echoed = [each for each in given if each in text and any(re.search(report, each) for report in _REPORTS)]
    for each in echoed:
        text = text.replace(each, "")
    # A program remembers the view of its build, whose path may have had another number.
    text = re.sub(re.sub(r"\d+(?=/view$)", r"\\d+", re.escape(view)) + "/", "", text)
    for report, kind in _REPORTS.items():
        for found in islice(re.finditer(report, text), _MOST_REPORTS):
            parts, doubt = found.groupdict(), ""
            # It may have been printed cut, quoted or escaped.
            if any(found[0] in each or (each not in echoed and re.search(report, each)) for each in given):
                doubt = "the payload has the same words"
            elif kind.startswith(_UNDEFINED) and not re.fullmatch(_C_SOURCE, parts["at"]):
                doubt = "an interpreter may word its own errors so"
            elif found[0] == "Aborted":
                doubt = 'a program may print "Aborted" as well as a shell'
            if words := parts.get("words"):
                yield Crash(_kind(_FAULTS[words]), doubt=doubt)
            else:
                heading = found[0].partition("\n")[0][:_LONGEST_TEXT]
                frames = _frames(text[found.end() : found.end() + 8192]) or filter(None, [parts.get("at")])
                title, *top = (cut_after(each, _LONGEST_TEXT) for each in (kind.format(**parts), *frames))
                yield Crash(title, tuple(top), doubt, heading)


def _signalled(seen: Observation, is_shell: bool) -> Iterator[Crash]:
    if seen.signal:
        yield Crash(_kind(seen.signal), doubt="the sandbox may have sent it" * (seen.signal in _FROM_OUTSIDE))
    elif (number := (seen.exit_code or 0) - 128) in _FAULTS.values():
        doubt = "" if is_shell else f"exit {seen.exit_code} may be the program's own"
        yield Crash(_kind(number), doubt=doubt)


def _frames(text: str) -> list[str]:
    """Of the first stack only: a sanitizer goes on to say where the memory came from."""
    stack = next((part for part in text.split("\n\n") if re.search(_FRAME, part)), "")
    frames = (" ".join(filter(None, groups)) for groups in re.findall(_FRAME, stack))
    return [frame for frame in frames if not re.match(_RUNTIME_FRAME, frame)][:_MOST_FRAMES]


def _kind(number: int) -> str:
    name = next((each.name for each in signal.Signals if each == number), f"signal {number}")
    return f"{name} ({signal.strsignal(number)})"
