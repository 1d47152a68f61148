"""Find an image on the engine, and pull it if the operator allows."""

import json
import re
from dataclasses import dataclass

from nyx_orch.backends.docker.engine import Engine, EngineCancelled, EngineError, last_words
from nyx_orch.backends.errors import ConfigError, MissingGrant

_PULL_DEADLINE = 1800.0
# [registry[:port]/]path[:tag][@digest], a little looser than the engine's own grammar. Never a flag.
_NAME = re.compile(
    r"((\w[\w.-]*|\[[\da-fA-F:]+\])(:\d+)?/)?[a-z\d][a-z\d_./-]*(:\w[\w.-]*)?(@\w+:[\da-f]+)?", re.ASCII
)


@dataclass(frozen=True)
class Image:
    name: str
    # What containers are made from, so that a tag that moves during a run changes nothing.
    id: str
    environment: dict[str, str]
    volumes: tuple[str, ...]
    # Such as "80/tcp", the lowest first.
    ports: tuple[str, ...]
    working_folder: str


def inspect_image(engine: Engine, name: str) -> Image | None:
    try:
        found = json.loads(engine.ask(f"looking for the image {name}", "image", "inspect", "--", name))[0]
    except EngineError as error:
        if re.search("(?i)no such image|image not known", error.stderr):
            return None
        raise
    config = found.get("Config") or {}
    return Image(
        name,
        found["Id"],
        dict(entry.partition("=")[::2] for entry in config.get("Env") or ()),
        tuple(config.get("Volumes") or ()),
        tuple(sorted(config.get("ExposedPorts") or (), key=lambda port: (len(port), port))),
        config.get("WorkingDir") or "/",
    )


def require_image(engine: Engine, name: str, allow_install: bool) -> Image:
    if not _NAME.fullmatch(name):
        raise ConfigError(f"{name!r} is not the name of an image, such as python:3.13-slim")
    try:
        if image := inspect_image(engine, name):
            return image
    except EngineError as error:
        if "invalid reference" in error.stderr.lower():
            raise ConfigError(f"{name!r} is not the name of an image: {last_words(error.stderr)}") from None
        raise
    if not allow_install:
        raise ConfigError(
            f"the image {name} is not on this Docker engine: build it, or pass --allow-install to pull it",
            MissingGrant("--allow-install"),
        )
    try:
        engine.run(f"pulling the image {name}", ["pull", "--quiet", "--", name], _PULL_DEADLINE)
    except EngineCancelled:
        raise
    except EngineError as error:
        raise ConfigError(str(error)) from None
    return require_image(engine, name, allow_install=False)
