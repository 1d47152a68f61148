"""Let Compose read one repo: it resolves paths, anchors, variables, `extends` and `include`."""

import json
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from nyx_orch.backends.docker.engine import Engine, EngineError, last_words
from nyx_orch.backends.host.folders import temporary_folder
from nyx_orch.backends.values import replace
from nyx_orch.env_builder.compose.credentials import masked
from nyx_orch.env_builder.compose.load.references import References, Scope
from nyx_orch.env_builder.compose.load.variables import as_env_file, mask_secrets
from nyx_orch.env_builder.compose.model import Json, Project, escaped, unescaped
from nyx_orch.env_builder.compose.withheld import is_withheld
from nyx_orch.env_builder.contract import ComposeProblem, EnvironmentRefused, Repo, StackRequest

_UNSET = re.compile(r'The \\?"([\w.-]+)\\?" variable is not set')
# Compose goes on to quote the line, which may hold a password.
_BAD_ENV_LINE = re.compile(
    r"(line \d+): (?:unterminated quoted value|unexpected character|key cannot contain).*", re.DOTALL
)
_SET_IT = "set it in the repo's `env` or in `environment.env_file`, or pass --env NAME"

_Stamp = tuple[int, int, int] | None
# A project is good for as long as none of the files behind it has changed.
_read: dict[object, tuple[dict[Path, _Stamp], Project]] = {}
_MAX_REMEMBERED = 256
_fit_clients: set[tuple[str, str]] = set()


def normalise(
    engine: Engine,
    request: StackRequest,
    repo: Repo,
    files: Sequence[Path],
    variables: Mapping[str, str],
    secrets: list[str],
) -> Project:
    """Raises `EnvironmentRefused` if the files are wrong, or read what they may not.

    Either way, the secrets of their env files are masked, and added to `secrets`.
    """
    with tempfile.TemporaryDirectory(prefix="config-", dir=temporary_folder()) as folder:
        its_own = files[0].parent / ".env"
        is_read = os.path.isfile(its_own) and not is_withheld(request, its_own)
        reader = _RepoReader(engine, repo, files, variables, its_own if is_read else None, Path(folder))
        references = References(repo.name, request, reader.expand)
        try:
            _require_compose(engine)
            references.check(files)
            if references.problems:
                raise EnvironmentRefused(references.problems)
            key = (repo.name, repo.path, tuple(files), repo.profiles, repo.services, tuple(variables.items()))
            stamps = {path: _stamp(path) for path in references.consulted}
            known = _read.get(key)
            if known is None or known[0] != stamps:
                if len(_read) >= _MAX_REMEMBERED:
                    _read.clear()
                known = _read[key] = stamps, reader.project()
        except EngineError as error:
            said = "\n".join(line for line in error.stderr.splitlines() if "level=warning" not in line)
            said = _BAD_ENV_LINE.sub(r"\1 is not NAME=value in UTF-8, or a quote is left open", said)
            cause = last_words(said) if said else str(error)
            hint = (
                _SET_IT if "required variable" in cause else "fix it: `docker compose config` says the same"
            )
            problem = ComposeProblem(repo.name, masked(f"Compose cannot read {files[0].name}: {cause}"), hint)
            raise EnvironmentRefused([problem, *unset_variables(repo.name, _unset(error.stderr))]) from None
        finally:
            secrets += mask_secrets(request, references.env_files, variables)
    return replace(known[1], repo=repo)


def unset_variables(repo: str, names: Sequence[str]) -> list[ComposeProblem]:
    """To go with other objections, of which an empty variable may be the cause."""
    return [
        ComposeProblem(repo, f"the variable {name} is not set, so it is empty", _SET_IT) for name in names
    ]


def _unset(warnings: str) -> tuple[str, ...]:
    return tuple(sorted(set(_UNSET.findall(warnings))))


def _require_compose(engine: Engine) -> None:
    if (client := (engine.client, engine.environment["DOCKER_CONFIG"])) not in _fit_clients:
        engine.require_compose()
        _fit_clients.add(client)


def _stamp(path: Path) -> _Stamp:
    try:
        info = path.stat()
    except (OSError, ValueError):
        return None
    return info.st_ino, info.st_size, info.st_ctime_ns


class _RepoReader:
    """Calls the client directly: python-on-whales can neither choose services nor return warnings."""

    def __init__(
        self,
        engine: Engine,
        repo: Repo,
        files: Sequence[Path],
        variables: Mapping[str, str],
        its_own: Path | None,
        scratch: Path,
    ) -> None:
        self._engine = engine.for_reading().with_environment(
            {"HOME": os.path.expanduser("~"), "PWD": str(repo.path)}
        )
        self._repo = repo
        self._files = files
        self._scratch = scratch
        ours = scratch / "variables"
        ours.write_bytes(as_env_file(variables))
        # First so that the repo's file can refer to ours, and last so that ours win, as a shell's do.
        self._env_files = [ours, its_own, ours] if its_own else [ours]

    def project(self) -> Project:
        repo = self._repo
        flags = [f"--profile={profile}" for profile in repo.profiles]
        printed, warnings = self._config(self._files, ["--format=json", "--", *repo.services], flags)
        document = unescaped(json.loads(printed))
        if repo.profiles or not document.get("services"):
            self._check_profiles(document)
        return Project(repo, document, self._variables_named_in(document), _unset(warnings))

    def expand(self, texts: Sequence[str], scope: Scope) -> list[str]:
        """By way of a made-up project, nested as the real one is, so the answer is Compose's own."""
        # The mark keeps an empty text from being dropped.
        document: Json = {"services": {"probe": {"image": "probe", "command": [f".{t}" for t in texts]}}}
        for depth, env_files in enumerate(reversed(scope)):
            inner = self._scratch / f"probe-{depth}.json"
            inner.write_text(json.dumps(document, ensure_ascii=False), encoding="utf-8")
            document = escaped({"include": [{"path": str(inner), "env_file": [str(f) for f in env_files]}]})
        probe = self._scratch / "probe.json"
        probe.write_text(json.dumps(document, ensure_ascii=False), encoding="utf-8")
        printed, _ = self._config([probe], ["--format=json"])
        return [text[1:] for text in unescaped(json.loads(printed))["services"]["probe"]["command"]]

    def _variables_named_in(self, document: Json) -> dict[str, str]:
        """`config` leaves the `environment` of a secret or config unresolved."""
        entries = [e for section in ("secrets", "configs") for e in (document.get(section) or {}).values()]
        names = sorted({name for e in entries if re.fullmatch(r"\w+", name := e.get("environment", ""))})
        if not names:
            return {}
        answers = self.expand([f"${{{name}+=}}${{{name}-}}" for name in names], ())
        return {name: answer[1:] for name, answer in zip(names, answers, strict=True) if answer}

    def _check_profiles(self, document: Json) -> None:
        known = sorted(self._config(self._files, ["--profiles"])[0].split())
        hint = f"choose `profiles` from: {', '.join(known)}" if known else "it has no profiles"
        if unknown := [profile for profile in self._repo.profiles if profile not in (*known, "*")]:
            problem = f"there is no profile {', '.join(unknown)}"
        elif document.get("services"):
            return
        elif known:
            problem = "all of its services are behind profiles"
        else:
            problem, hint = f"{self._files[0].name} has no services", "name another in `files`"
        raise EnvironmentRefused([ComposeProblem(self._repo.name, problem, hint)])

    def _config(
        self, files: Sequence[Path], arguments: Sequence[str], flags: Sequence[str] = ()
    ) -> tuple[str, str]:
        # Not the folder's name, which differs for a baseline's copy.
        name = "-".join(re.findall(r"[a-z0-9_]+", self._repo.name.lower())).lstrip("_-") or "repo"
        done = self._engine.run(
            "reading the compose files",
            [
                *("compose", f"--project-name={name}", *flags),
                *(f"--file={file}" for file in files),
                *(f"--env-file={file}" for file in self._env_files),
                *("config", *arguments),
            ],
        )
        return done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")
