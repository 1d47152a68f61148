"""Checks that a title is made of words. VERSION picks the vulnerable or the mended form."""

import os
import re

PATTERNS = {"vulnerable": r"(\w+\s?)+", "mended": r"\w+(\s\w+)*\s?"}


def is_valid(title: str) -> bool:
    return re.fullmatch(PATTERNS[os.environ["VERSION"]], title) is not None
