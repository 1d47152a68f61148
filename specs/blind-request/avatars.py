"""Imports an avatar, and never shows what it fetched. VERSION picks the vulnerable or the mended form."""

import os
from urllib.parse import urlsplit
from urllib.request import urlopen


def import_avatar(url: str) -> str:
    if os.environ["VERSION"] == "mended" and urlsplit(url).scheme != "data":
        raise ValueError("an avatar must be uploaded, not linked")
    with urlopen(url, timeout=5) as image:
        image.read()
    return "imported"
