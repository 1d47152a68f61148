"""Read what a driver noted.

A driver appends lines of `key text` to the file `notes` in the scratch folder, which keeps them
apart from the code's own output: `version`, `interpreter` and `package` (what ran), `began` and `stopped`
(around `invoke`), `raised`, `member`, `errno`, `message`, `code` and `abrupt` (how `invoke` ended),
`unrun` (why a part of the code did not run) and `unkept` (a probed file that could not be copied).
"""

import re

from msgspec import Struct

from nyx_orch.backends.contract import Layout
from nyx_orch.orchestrator.observations import Raised


class Notes(Struct, frozen=True):
    began: bool = False
    stopped: bool = False
    # The exit code that `invoke` earned, whatever `teardown` did after it.
    code: int | None = None
    raised: Raised | None = None
    versions: dict[str, str] = {}
    unrun: str = ""
    # The numbers of the probed files that could not be read before `teardown`.
    unkept: frozenset[str] = frozenset()
    abrupt: bool = False


def notes_path(layout: Layout) -> str:
    return f"{layout.scratch}/notes"


def kept_path(layout: Layout, number: int) -> str:
    """Where the driver copies a probed file before `teardown`."""
    return f"{layout.scratch}/kept-{number}"


def read_notes(data: bytes, lang: str) -> Notes:
    lines = [line.partition(" ") for line in data.decode(errors="replace").split("\n")]
    noted = {key: text for key, _, text in lines}
    versions = {lang: noted["version"]} if "version" in noted else {}
    if "interpreter" in noted:
        versions[f"{lang} interpreter"] = noted["interpreter"]
    versions |= {
        text.partition(" ")[0].lower(): text.partition(" ")[2] for key, _, text in lines if key == "package"
    }
    raised = None
    if names := noted.get("raised", "").split():
        raised = Raised(
            names=tuple(names),
            message=noted.get("message", ""),
            errno=noted.get("errno") or None,
            members=tuple(tuple(text.split()) for key, _, text in lines if key == "member"),
        )
    code = noted.get("code", "")
    return Notes(
        "began" in noted,
        "stopped" in noted,
        int(code) if re.fullmatch("[0-9]{1,3}", code) else None,
        raised,
        versions,
        noted.get("unrun", ""),
        frozenset(text for key, _, text in lines if key == "unkept"),
        "abrupt" in noted,
    )
