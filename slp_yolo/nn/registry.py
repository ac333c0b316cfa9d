"""The classes that checkpoints may name, and the blocks that model YAMLs may name."""

from collections.abc import Callable
from typing import Any, Literal, TypeVar

from torch import nn

from slp_yolo import PICKLED_AS

Rule = Literal["same", "width", "repeat", "head"]
Class = TypeVar("Class", bound=type[nn.Module])

STORED: dict[str, type[nn.Module]] = {}
BLOCKS: dict[str, tuple[type[nn.Module], Rule]] = {}


def stored(cls: Class) -> Class:
    """Let checkpoints hold `cls`. Its name and attributes are then a permanent format; its file may move."""
    cls.__module__ = PICKLED_AS
    STORED[cls.__name__] = cls
    return cls


def block(rule: Rule) -> Callable[[Class], Class]:
    """Let model YAMLs name a class. The rule says how the row `[from, n, name, args]` calls it.

    same:   `cls(c1, *args)`, with as many channels out as in.
    width:  `cls(c1, c2, *args[1:])`, where c2 is `args[0]` scaled by the model's width.
    repeat: `cls(c1, c2, n, *args[1:])`.
    head:   `cls(channels, *args)`.
    c1 is a list where `from` is one.
    """

    def register(cls: Class) -> Class:
        BLOCKS[cls.__name__] = (cls, rule)
        return stored(cls)

    return register


def names_our_blocks(config: dict[str, Any]) -> bool:
    """Whether a model YAML has a row that stock Ultralytics cannot build."""
    return any(row[2] in BLOCKS for row in (*config.get("backbone", ()), *config.get("head", ())))


def in_place_of(old: nn.Module, new: nn.Module) -> nn.Module:
    """`new`, with the mode of `old` and, if that is a layer, its place in the table."""
    vars(new).update({key: value for key, value in vars(old).items() if key in {"i", "f", "type", "np"}})
    return new.train(old.training)


def swap(parent: nn.Module, replacement: Callable[[nn.Module], nn.Module]) -> None:
    """Put `replacement(m)` in the place of every module m below `parent`, innermost first."""
    for name, child in list(parent.named_children()):
        swap(child, replacement)
        new = replacement(child)
        if new is not child:
            setattr(parent, name, in_place_of(child, new))
