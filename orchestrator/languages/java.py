"""Java."""

import re
from collections.abc import Iterator
from pathlib import Path

from nyx_orch.orchestrator.languages.base import Command, Language, Script, ScriptRun, Span, driver, spans_by
from nyx_orch.orchestrator.spec.model import to_bytes

_TOKEN = (
    r"""(?s)(?P<comment>//[^\n]*|/\*.*?(?:\*/|\Z))"""
    r"""|(?P<quote>\"\"\"|"|')(?:\\.|(?!(?P=quote))[^\\])*(?P=quote)?"""
)
_IMPORT = r"(?m)(?:^|(?<=;))[ \t]*import\s+(?:static\s+)?[\w.*]+\s*;"
_HARNESS = """\
{imports}
public class NyxHarness {{
  public static void main(String[] _nyx_arguments) throws Throwable {{
    nyxorch.Driver.start(_nyx_arguments[0]);
    {setup}
    nyxorch.Driver.begin();
    try {{ if (true) {{
    {invoke}
    }} }} catch (Throwable _nyx_error) {{ nyxorch.Driver.raised(_nyx_error); }}
    finally {{ nyxorch.Driver.stop(); if (true) {{
    {teardown}
    }} nyxorch.Driver.exit(); }}
  }}
}}
"""
_PAYLOAD = "package nyxorch; public class Payload { public static %s; }"
_VALUES = {"bytes": "byte[] value = Driver.payload", "text": "String value = Driver.text(Driver.payload)"}
# Its arguments: the scratch folder, the folder of the JDK's programs, the class path and the sources.
# Sources on the class path count over classes beside them, which an undo would not have changed.
_COMPILE = (
    'out=$1 jdk=$2 path=$3; shift 3; "${jdk}javac" -J-XX:TieredStopAtLevel=1 -encoding UTF-8 -proc:none '
    '-nowarn -Xprefer:source -XDstringConcat=inline -cp "$path" -d "$out/classes" "$@" && '
    '"${jdk}jar" cf "$out/compiled" -C "$out/classes" .'
)


class Java(Language):
    reference = "nyxorch.Payload.value"
    is_tool = True
    compiled_from = (".java", ".class", ".jar")

    @staticmethod
    def spans(code: str) -> Iterator[Span]:
        return spans_by(_TOKEN, code)

    def compilation(self, script: Script, run: ScriptRun) -> Command:
        sources, invoke = {}, script.invoke
        if run.file and re.search(r"\bvoid\s+main\s*\(", invoke):
            name = Path(run.file).stem
            package = re.search(r"(?m)^\s*package\s+([\w.]+)\s*;", invoke)
            sources[f"own/{name}"] = invoke
            invoke = f"{f'{package[1]}.' if package else ''}{name}.main(new String[0]);"
        imports: list[str] = []
        setup, invoke, teardown = (
            _take_imports(part, imports) for part in (script.setup, invoke, script.teardown)
        )
        sources |= {
            "NyxHarness": _HARNESS.format(
                imports=" ".join(imports), setup=setup, invoke=invoke, teardown=teardown
            ),
            "Payload": _PAYLOAD % _VALUES[run.payload_type],
            "Driver": driver("java_driver.java").decode(),
        }
        scratch = run.layout.scratch
        files = {f"{scratch}/{name}.java": to_bytes(code) for name, code in sources.items()}
        jdk = "".join(run.program.rpartition("/")[:2])
        argv = ("sh", "-c", _COMPILE, "sh", scratch, jdk, _classpath(script, run), *files)
        return Command(argv, files, reports_in=(f"{scratch}/compiled",))

    def command(self, script: Script, run: ScriptRun) -> Command:
        scratch = run.layout.scratch
        classpath = f"{scratch}/harness.jar:{_classpath(script, run)}"
        return Command(
            (run.program, "-cp", classpath, "NyxHarness", scratch), {f"{scratch}/harness.jar": run.compiled}
        )


def _classpath(script: Script, run: ScriptRun) -> str:
    return ":".join(str(Path(run.layout.view, each)) for each in script.classpath or (".", "src/main/java"))


def _take_imports(code: str, imports: list[str]) -> str:
    spans = list(Java.spans(code))

    def taken(found: re.Match[str]) -> str:
        if any(start < found.end() <= end for _, start, end in spans):
            return found[0]
        imports.append(found[0].strip())
        return ""

    return re.sub(_IMPORT, taken, code)
