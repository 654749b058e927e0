"""Reading a pickle as plain data, in time and memory that are linear in its length.

Nothing is imported or called: each class, function and call becomes a `StandIn`. Python's own unpickler would not do
even with stand-ins, since ten bytes can make it allocate gigabytes, and a nested key can make it hash for ever.
"""

import pickletools
import re
from dataclasses import dataclass, field
from typing import Any

from yolojax.base.errors import UserError

MAX_OPERATIONS = 2_000_000  # the largest models, saved with their optimiser, take about a quarter of this
MAX_NAME_LENGTH = 200

# They would not be run here either, but whoever holds such a file should know before PyTorch opens it.
_COMMANDS = re.compile(
    r"(os|posix|nt)\.(?!\w+_result|terminal_size)[a-z]\w*|subprocess\.(?!CompletedProcess)\w+"
    r"|(builtins|__builtin__)\.(eval|exec)"
)
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}


@dataclass(eq=False, repr=False, slots=True)
class StandIn:
    """Takes the place of a class or function, or of whatever calling it would have made."""

    origin: str  # the dotted name of that class or function
    arguments: tuple[Any, ...] = ()
    state: Any = None
    items: dict[Any, Any] = field(default_factory=dict)  # of a mapping, such as an `OrderedDict`


def load(content: bytes) -> Any:
    """Sets become lists. Only short strings and small integers are kept as keys."""
    stacks: list[list[Any]] = [[]]  # each mark starts one
    memo: dict[Any, Any] = {}
    for count, (opcode, literal, _) in enumerate(pickletools.genops(content)):
        if count >= MAX_OPERATIONS:
            raise UserError(f"its pickle has more than the limit of {MAX_OPERATIONS:,} operations")
        marked = stacks.pop() if pickletools.markobject in opcode.stack_before else []
        stack = stacks[-1]
        match opcode.name:
            case "BINPUT" | "LONG_BINPUT" | "PUT":
                _set_items(memo, [literal, stack[-1]])
            case "BINGET" | "LONG_BINGET" | "GET":
                stack.append(memo[literal])
            case "MEMOIZE":
                memo[len(memo)] = stack[-1]
            case "MARK":
                stacks.append([])
            case "TUPLE":
                stack.append(tuple(marked))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(_take(stack, len(opcode.stack_before))))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                stack.append(_call(*_take(stack, len(opcode.stack_before))[:2]))
            case "EMPTY_LIST" | "EMPTY_SET" | "LIST" | "FROZENSET":
                stack.append(marked)
            case "EMPTY_DICT" | "DICT":
                stack.append({})
                _set_items(stack[-1], marked)
            case "SETITEM" | "SETITEMS":
                items = _take(stack, 2) if opcode.name == "SETITEM" else marked
                _set_items(stack[-1].items if isinstance(stack[-1], StandIn) else stack[-1], items)
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = _take(stack, 1) if opcode.name == "APPEND" else marked
                if not isinstance(stack[-1], StandIn):
                    stack[-1].extend(items)
            case "BUILD":
                stack[-1].state = stack.pop()
            case "GLOBAL" | "STACK_GLOBAL":
                module, name = literal.split(" ", 1) if literal else _take(stack, 2)
                stack.append(StandIn(".".join((module[:MAX_NAME_LENGTH], name[:MAX_NAME_LENGTH]))))
            case "POP":
                (stack or stacks).pop()
            case "PROTO" | "FRAME" | "POP_MARK" | "BINPERSID" | "STOP":  # a storage stays its persistent id
                pass
            case name if name in _CONSTANTS:
                stack.append(_CONSTANTS[name])
            case _ if literal is not None and not opcode.stack_before:
                stack.append(literal)
            case name:
                raise ValueError(f"the pickle operation {name}")
    return stacks[0].pop()


def _take(stack: list[Any], count: int) -> list[Any]:
    return [stack.pop() for _ in range(count)][::-1]


def _call(function: StandIn, arguments: tuple[Any, ...]) -> StandIn:
    if _COMMANDS.fullmatch(function.origin):
        raise UserError(f"it calls '{function.origin}', as no YOLO checkpoint does; nothing was run, but distrust it")
    return StandIn(function.origin, arguments)


def _set_items(mapping: dict[Any, Any], keys_and_values: list[Any]) -> None:
    for key, value in zip(keys_and_values[::2], keys_and_values[1::2], strict=True):
        if (isinstance(key, str) and len(key) <= MAX_NAME_LENGTH) or (isinstance(key, int) and key.bit_length() < 32):
            mapping[key] = value
