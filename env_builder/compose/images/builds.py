"""Build one service's image, and tell two builds apart."""

import copy
import hashlib
import json
import os
import re
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from nyx_orch.backends.docker.engine import Engine, EngineCancelled, EngineError, EngineTimeout
from nyx_orch.backends.errors import WorkspaceError
from nyx_orch.backends.host.folders import remove_tree, temporary_folder
from nyx_orch.env_builder.compose.images import dockerfile
from nyx_orch.env_builder.compose.images.contexts import IGNORE_FILE, Context
from nyx_orch.env_builder.compose.model import Json, as_yaml, build_contexts, clipped, full_tag, may_read
from nyx_orch.env_builder.compose.plan.mounts import redirect_files
from nyx_orch.env_builder.compose.plan.stack_plan import StackPlan
from nyx_orch.env_builder.compose.policy import is_local
from nyx_orch.env_builder.compose.withheld import withheld_hint
from nyx_orch.env_builder.contract import EnvironmentFailed

BUILD_DEADLINE = 3600.0

_STEP_CONTAINER = re.compile(r" ---> Running in ([0-9a-f]{12})")
_BUILDX_TROUBLE = re.compile(r"(?i)requires buildx|buildx.*(too old|not supported|is missing|or later)")


class ImageBuild:
    """Raises `EnvironmentFailed` where its files cannot be read, or the build fails."""

    def __init__(self, plan: StackPlan, name: str) -> None:
        self._plan = plan
        self._member = plan.members.get(name) or name
        self._service = plan.document["services"][name]
        self._build: Json = self._service["build"]
        main = self._build.get("context", ".")
        inline: str | None = self._build.get("dockerfile_inline")
        with self._reading():
            file = self._find_dockerfile(main) if inline is None and is_local(main) else None
            # Empty for one that only the builder can read, in a context that it fetches.
            self._dockerfile = file.read_text("utf-8-sig", "surrogateescape") if file else inline or ""
            own_ignore_file = Path(f"{file}{IGNORE_FILE}") if file else None
            # In the order of `build_contexts`. None for one that is no folder.
            self._contexts = [
                self._context(Path(place), None if number else own_ignore_file) if is_local(place) else None
                for number, place in enumerate(build_contexts(self._build))
            ]
        # A Dockerfile that starts from a sibling's tag must get this run's image, not the user's.
        built = plan.members[name].built_tags if name in plan.members else {}
        self._bases = {
            text: built[full_tag(image)]
            for text, image in dockerfile.base_images(self._dockerfile, self._build.get("args", {})).items()
            if built.get(full_tag(image), name) != name
        }

    @property
    def needs(self) -> list[str]:
        """The services whose images go into this one."""
        contexts = (
            c.removeprefix("service:") for c in build_contexts(self._build) if c.startswith("service:")
        )
        return sorted({*contexts, *self._bases.values()})

    def fingerprint(self, needed: Mapping[str, str]) -> str:
        """Changes with the definition and with the content of any file that it can read, not their place."""
        with self._reading():
            build = self._with_contexts(lambda context, _: context.digest())
            secrets = [self._secret(grant["source"]) for grant in build.get("secrets", ())]
        if self._dockerfile:
            build.pop("dockerfile", None)
        definition = [build, self._service.get("platform"), self._dockerfile, secrets, needed]
        return hashlib.sha256(json.dumps(definition, sort_keys=True).encode()).hexdigest()

    def run(
        self,
        engine: Engine,
        tag: str,
        needed: Mapping[str, str],
        labels: Mapping[str, str],
        on_line: Callable[[str], None],
    ) -> None:
        """`needed` has the tag of each of `needs`."""
        folder = Path(tempfile.mkdtemp(prefix="build-", dir=temporary_folder()))
        try:
            with self._reading():
                document = self._document(tag, needed, labels, folder)
                (folder / "compose.yaml").write_text(as_yaml(document), encoding="utf-8")
            self._call(self._with_builder(engine), folder / "compose.yaml", on_line)
        finally:
            remove_tree(folder)

    def _with_builder(self, engine: Engine) -> Engine:
        """Only the engine's own builder sees its images. It has the name of the client's context."""
        if engine.environment.get("BUILDX_BUILDER") and not self.needs:
            return engine
        context = engine.ask("asking for the Docker context", "context", "inspect", "--format={{.Name}}")
        return engine.with_environment({"BUILDX_BUILDER": context})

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
                engine.tidy("rm", "-fv", step_container)
            cause = error if isinstance(error, EngineTimeout | EngineCancelled) else "the build failed"
            lines = "".join(f"\n  {line}" for line in said)
            raise EnvironmentFailed(
                f"{self._member}: {cause}. Its last lines:{lines}{self._hint(lines)}"
            ) from None

    def _hint(self, said: str) -> str:
        if _BUILDX_TROUBLE.search(said):
            return "\nUpdate the buildx plugin, or set DOCKER_BUILDKIT=0 to use the classic builder."
        missed = [path for context in self._contexts if context for path in context.missed]
        return f"\n{withheld_hint(missed)}" if missed else ""

    def _document(self, tag: str, needed: Mapping[str, str], labels: Mapping[str, str], folder: Path) -> Json:
        key = self.fingerprint(needed)[:32]

        def copied(context: Context, number: int) -> str:
            # BuildKit trusts sizes and times between contexts of one name, so other content gets another.
            target = folder / f"context-{number}-{key}"
            context.copy_to(target)
            return str(target)

        build = self._with_contexts(copied)
        # In a shared cache mount, the code of one revision would get into builds of another, the user's too.
        build["args"] = build.get("args", {}) | {"BUILDKIT_CACHE_MOUNT_NS": f"nyx-orch-{key}"}
        if self._plan.request.pull == "never":
            build.pop("pull", None)
        for name, context in build.get("additional_contexts", {}).items():
            if context.startswith("service:"):
                build["additional_contexts"][name] = f"docker-image://{needed[context.partition(':')[2]]}"
        build.pop("dockerfile_inline", None)
        tags = {image: needed[service] for image, service in self._bases.items()}
        unlabelled = dockerfile.with_bases(self._dockerfile, tags)
        text = dockerfile.with_labels(unlabelled, labels)
        # Only as a second choice, since the classic builder commits a layer for each of these.
        if text == unlabelled:
            build["labels"] = build.get("labels", {}) | dict(labels)
        if self._dockerfile or is_local(build["context"]):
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

    def _with_contexts(self, replacement: Callable[[Context, int], str]) -> Json:
        """The definition, with something else in place of each context that is a folder."""
        build = copy.deepcopy(self._build)
        additional = build.get("additional_contexts", {})
        places = [(build, "context"), *((additional, name) for name in additional)]
        for number, ((owner, key), context) in enumerate(zip(places, self._contexts, strict=True)):
            if context:
                owner[key] = replacement(context, number)
        return build

    def _context(self, place: Path, own_ignore_file: Path | None) -> Context:
        root = self._permitted(place).resolve()
        self._permitted(root / IGNORE_FILE)
        own_ignore_file = own_ignore_file and self._permitted(own_ignore_file)
        return Context(root, self._plan.request.withheld(root), own_ignore_file)

    def _find_dockerfile(self, context: str) -> Path:
        named = Path(context, self._build.get("dockerfile", "Dockerfile"))
        spellings = [named, named.with_name("dockerfile")] if named.name == "Dockerfile" else [named]
        if file := next(filter(os.path.isfile, spellings), None):
            return self._permitted(file)
        raise EnvironmentFailed(f"{self._member}: the build failed: there is no file {named}")

    def _permitted(self, path: Path) -> Path:
        if os.path.lexists(path) and not may_read(self._plan.request, path):
            raise EnvironmentFailed(
                f"{self._member}: its build may not read {path}: pass --allow-path {path}"
            )
        return path

    def _secret(self, name: str) -> str | None:
        file = self._plan.document["secrets"][name].get("file", "")
        if os.path.isfile(file):
            return hashlib.sha256(Path(file).read_bytes()).hexdigest()
        return self._plan.secret_values.get(name)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, WorkspaceError) as error:
            raise EnvironmentFailed(f"{self._member}: cannot copy the files of its build: {error}") from None
