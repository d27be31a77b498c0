from typing import NamedTuple


class GrepMatch(NamedTuple):
    path: str
    line_number: int
    line: str
