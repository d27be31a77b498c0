"""Ordinary Python: nothing here knows about Mitten."""

import asyncio
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass
class Word:
    text: str
    count: int


def top_words(
    text: str, limit: int = 3, case: Literal["fold", "keep"] = "fold"
) -> list[Word]:
    """List the most frequent words in a text.

    Args:
        text: The text to read.
        limit: How many words to list.
        case: Whether to count Word and word together.
    """
    words = (text.casefold() if case == "fold" else text).split()
    return [Word(word, count) for word, count in Counter(words).most_common(limit)]


async def count_lines(files: list[Path]) -> dict[Path, int]:
    """Count the lines in files of the workspace.

    Args:
        files: Their paths, which start at the workspace.
    """
    contents = [await asyncio.to_thread(file.read_bytes) for file in files]
    return {file: len(contents[i].splitlines()) for i, file in enumerate(files)}
