from typing import Annotated

from langchain_core.tools import BaseTool, InjectedToolArg, InjectedToolCallId, Tool, tool
from pydantic import BaseModel, Field, field_validator


class Item(BaseModel):
    count: int

    @field_validator("count")
    @classmethod
    def lucky(cls, count):
        if count == 13:
            raise ValueError("unlucky")
        return count


class Order(BaseModel):
    items: list[Item]


@tool
def add(a: int, b: int = 1) -> int:
    """Adds.

    Args:
        a: The first.
    """
    return a + b


@tool
async def ship(order: Order) -> Order:
    """Ships."""
    return order


@tool
def with_id(call: Annotated[str, InjectedToolCallId]) -> str:
    """Knows its call."""
    return call and "has one"


@tool
def injected(state: Annotated[dict, InjectedToolArg]) -> str:
    """Needs a graph."""


class Reverse(BaseTool):
    name: str = "reverse"
    description: str = "Reverses."

    def _run(self, text: str) -> str:
        raise NotImplementedError

    async def _arun(self, text: str) -> str:
        return text[::-1]


legacy = Tool(name="upper", func=lambda text: text.upper(), description="Shouts.")
subclass = Reverse()


def plain(order: Order, times: int = Field(5, ge=1)):
    return order.items[0].count * times
