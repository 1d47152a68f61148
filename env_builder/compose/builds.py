"""Build one service's image, and tell two builds apart."""

import copy
import hashlib
import json
import os
import re
import tempfile
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from nyx_orch.backends.contract import ALWAYS_HIDDEN
from nyx_orch.backends.docker.engine import Engine, EngineCancelled, EngineError, EngineTimeout
from nyx_orch.backends.folders import temporary_folder
from nyx_orch.env_builder.compose.model import Json, as_yaml, build_contexts, clipped, full_tag
from nyx_orch.env_builder.compose.mounts import redirect_files
from nyx_orch.env_builder.compose.plan import StackPlan
from nyx_orch.env_builder.compose.policy import is_local
from nyx_orch.env_builder.contract import EnvironmentFailed

BUILD_DEADLINE = 3600.0

_BASE_IMAGE = re.compile(r"(?im)(^\s*FROM\s+(?:--\S+\s+)*|--from=|,from=)([^\s,]+)")
_STAGE = re.compile(r"(?im)^\s*FROM\s.*\sAS\s+(\S+)")
_ARGUMENTS = re.compile(r"(?im)^\s*ARG\s+(.*)")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?-([^}]*))?\})")
_STEP_CONTAINER = re.compile(r" ---> Running in ([0-9a-f]{12})")
# The classic builder's cache is made of images, which another run may be removing.
_CACHE_WENT = re.compile(r"(?i)(no such image|unknown parent image id|failed to (get|set) parent).*sha256:")


class Build:
    def __init__(self, plan: StackPlan, name: str) -> None:
        self._plan = plan
        self._member = plan.members.get(name) or name
        self._service = plan.document["services"][name]
        self._build: Json = self._service["build"]
        self._dockerfile = self._read_dockerfile()
        # A Dockerfile that starts from a sibling's tag must get this run's image, not the user's.
        built = plan.members[name].built_tags if name in plan.members else {}
        stages = {stage.lower() for stage in _STAGE.findall(self._dockerfile)}
        arguments = _leading_arguments(self._dockerfile, self._build.get("args", {}))
        images = {text: _expanded(text, arguments) for _, text in _BASE_IMAGE.findall(self._dockerfile)}
        self._bases = {
            text: built[full_tag(image)]
            for text, image in images.items()
            if image.lower() not in stages and built.get(full_tag(image), name) != name
        }

    @property
    def needs(self) -> list[str]:
        """The services whose images go into this one."""
        contexts = (
            c.removeprefix("service:") for c in build_contexts(self._build) if c.startswith("service:")
        )
        return sorted({*contexts, *self._bases.values()})

    def fingerprint(self, needed: Mapping[str, str]) -> str:
        """Changes with the definition, and with any file that it can read."""
        secrets = [
            (self._plan.document["secrets"][grant["source"]], self._plan.secret_values.get(grant["source"]))
            for grant in self._build.get("secrets", ())
        ]
        definition = [self._build, self._service.get("platform"), self._dockerfile, secrets, needed]
        digest = hashlib.sha256(json.dumps(definition, sort_keys=True).encode())
        for context in filter(is_local, build_contexts(self._build)):
            for folder, subfolders, names in os.walk(context):
                subfolders[:] = sorted(set(subfolders) - set(ALWAYS_HIDDEN))
                digest.update(ascii((folder, subfolders)).encode())
                for name in sorted(names):
                    with suppress(OSError):
                        info = os.lstat(f"{folder}/{name}")
                        digest.update(
                            ascii((name, info.st_size, info.st_mtime_ns, info.st_ctime_ns)).encode()
                        )
        return digest.hexdigest()

    def run(
        self,
        engine: Engine,
        tag: str,
        needed: Mapping[str, str],
        labels: Mapping[str, str],
        on_line: Callable[[str], None],
    ) -> None:
        """`needed` has the tag of each of `needs`."""
        with tempfile.TemporaryDirectory(prefix="build-", dir=temporary_folder()) as folder:
            file = Path(folder, "compose.yaml")
            file.write_text(as_yaml(self._document(tag, needed, labels, Path(folder))), encoding="utf-8")
            try:
                self._call(engine, file, on_line)
            except EnvironmentFailed as failure:
                if not _CACHE_WENT.search(str(failure)):
                    raise
                self._call(engine, file, on_line)

    def _call(self, engine: Engine, file: Path, on_line: Callable[[str], None]) -> None:
        said: deque[str] = deque(maxlen=20)
        step_container = None
        try:
            with engine.for_downloads().whales(
                "the build", BUILD_DEADLINE, compose_files=[file], compose_project_name="nyx-orch"
            ) as docker:
                pull = self._plan.request.pull == "always" and not self.needs
                for _, raw in docker.compose.build(pull=pull, stream_logs=True):
                    line = raw.decode(errors="replace").rstrip()
                    if started := _STEP_CONTAINER.fullmatch(line):
                        step_container = started[1]
                    elif line and "level=warning" not in line:
                        said.append(clipped(line))
                        on_line(line)
        except EngineError as error:
            if step_container:
                # The classic builder keeps the container of a step that failed.
                with suppress(EngineError):
                    engine.uncancellable().run("removing a container", ["rm", "-fv", step_container])
            cause = error if isinstance(error, EngineTimeout | EngineCancelled) else "the build failed"
            lines = "".join(f"\n  {line}" for line in said)
            raise EnvironmentFailed(f"{self._member}: {cause}. Its last lines:{lines}") from None

    def _document(self, tag: str, needed: Mapping[str, str], labels: Mapping[str, str], folder: Path) -> Json:
        build = copy.deepcopy(self._build)
        build["labels"] = build.get("labels", {}) | dict(labels)
        if self._plan.request.pull == "never":
            build.pop("pull", None)
        for name, context in build.get("additional_contexts", {}).items():
            if context.startswith("service:"):
                build["additional_contexts"][name] = f"docker-image://{needed[context.partition(':')[2]]}"
        # The classic builder knows no inline Dockerfile.
        if build.pop("dockerfile_inline", None) or self._bases:
            tags = {image: needed[service] for image, service in self._bases.items()}
            text = _BASE_IMAGE.sub(lambda found: found[1] + tags.get(found[2], found[2]), self._dockerfile)
            build["dockerfile"] = str(folder / "Dockerfile")
            Path(build["dockerfile"]).write_text(text, encoding="utf-8", errors="surrogateescape")
        service = {"image": tag, "build": build}
        if "platform" in self._service:
            service["platform"] = self._service["platform"]
        names = [grant["source"] for grant in build.get("secrets", ())]
        secrets = {name: dict(self._plan.document["secrets"][name]) for name in names}
        document = {"services": {"image": service}, "secrets": secrets}
        redirect_files(self._plan, document, folder)
        return document

    def _read_dockerfile(self) -> str:
        inline: str | None = self._build.get("dockerfile_inline")
        file = Path(self._build.get("context", "."), self._build.get("dockerfile", "Dockerfile"))
        if inline is None and os.path.isfile(file):
            with suppress(OSError):
                return file.read_text(encoding="utf-8-sig", errors="surrogateescape")
        return inline or ""


def _leading_arguments(dockerfile: str, given: Mapping[str, str]) -> dict[str, str]:
    """Those before the first FROM, which every FROM may use."""
    values: dict[str, str] = {}
    for line in _ARGUMENTS.findall(re.split(r"(?im)^\s*FROM\s", dockerfile)[0]):
        for name, _, default in (word.partition("=") for word in line.split()):
            values[name] = given.get(name, _expanded(default, values))
    return values


def _expanded(text: str, values: Mapping[str, str]) -> str:
    return _VARIABLE.sub(lambda found: values.get(found[1] or found[2]) or found[3] or "", text.strip("\"'"))
