"""Checks that a title is made of words."""

import re

TITLE = re.compile(r"\w+(\s\w+)*\s?")


def is_valid(title: str) -> bool:
    return TITLE.fullmatch(title) is not None
