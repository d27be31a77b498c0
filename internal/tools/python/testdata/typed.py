from __future__ import annotations

import asyncio
import dataclasses
import datetime
import enum
import functools
from typing import TYPE_CHECKING, Annotated, Literal, Optional, TypedDict

if TYPE_CHECKING:
    from nowhere import Absent


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@dataclasses.dataclass
class Node:
    colour: Colour
    children: list[Node] = dataclasses.field(default_factory=list)


class Page(TypedDict, total=False):
    day: datetime.date


def google(a: int, /, b: Literal["x", "y"] = "x", *, c: float | None = None):
    """Does it.

    Args:
        a (int): The first,
            continued.
        b: The second.

    Returns:
        Nothing.
    """
    return [a, b, c]


def numpy(a: Annotated[int, "Own words."], b: Optional[list[str]], c: Absent):
    """Does it.

    Parameters
    ----------
    a, b : int
        Shared.

    Returns
    -------
    c : int
    """


def sphinx(a: dict[str, bool], **rest: int):
    """Does it.

    :param dict a: The first,
        continued.
    :type a: dict
    """


def convert(node: Node, page: Page, pair: tuple[int, Colour], keyed: dict[int, set[int]]):
    return repr((node, page, pair, keyed))


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@logged
async def successor(n: int):
    await asyncio.sleep(0)
    return n + 1


def results():
    yield Node(Colour.RED)
    yield {Colour.BLUE: datetime.date(2026, 1, 2), (1, 2): {2, 1}}
    yield from (float("nan"), b"\xff", "\ud800é", None)
