"""Imports an avatar, and never shows what it fetched."""

from urllib.parse import urlsplit
from urllib.request import urlopen


def import_avatar(url: str) -> str:
    if urlsplit(url).scheme != "data":
        raise ValueError("an avatar must be uploaded, not linked")
    with urlopen(url, timeout=5) as image:
        image.read()
    return "imported"
