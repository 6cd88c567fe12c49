"""JMESPath expressions. Paths, literals and string comparisons are compiled to closures, which are much faster."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jmespath
from jmespath.exceptions import JMESPathError, JMESPathTypeError
from jmespath.functions import Functions
from jmespath.visitor import TreeInterpreter
from msgspec import UNSET

type Row = dict[str, Any]
type Evaluator = Callable[[Row], Any]
type _Node = dict[str, Any]

_CHAINING_NODE_TYPES = ("subexpression", "index_expression", "pipe")
_PROJECTING_NODE_TYPES = ("projection", "filter_projection", "value_projection")


class Expression(NamedTuple):
    """A compiled expression."""

    text: str
    evaluate: Evaluator
    """Returns UNSET for a plain path that the row lacks, and raises ValueError for a function's type error."""
    columns: frozenset[str]
    """The members of the row that the expression reads."""
    path: list[str]
    """The member names, if the expression is a plain path."""


def compile_expression(text: str) -> Expression:
    """Compile `text`. Raises ValueError if it is not valid JMESPath, or calls a function wrongly."""
    try:
        root: Any = jmespath.compile(text).parsed
    except JMESPathError as error:
        cause = str(error).partition(", for expression:")[0].splitlines()[0].rstrip(":")
        raise ValueError(f"{text!r} is not a JMESPath expression: {cause}") from None
    _check_function_calls(root)
    return Expression(text, _compile_node(root), frozenset(_list_columns(root)), _get_plain_path(root))


def is_truthy(value: Any) -> bool:
    """Return whether `value` is true in JMESPath, where, unlike in Python, zero is."""
    return bool(value) or (value == 0 and value is not False)


def _compile_node(node: _Node) -> Evaluator:
    if path := _get_plain_path(node):
        return _compile_path(path)
    if node["type"] == "literal":
        literal = node["value"]
        return lambda row: literal
    if node["type"] == "comparator" and node["value"] in ("eq", "ne"):
        left, right = node["children"]
        path = _get_plain_path(left)
        if path and right["type"] == "literal" and isinstance(right["value"], str):
            get_value = _compile_path(path)
            string = right["value"]
            if node["value"] == "eq":
                return lambda row: get_value(row) == string
            return lambda row: get_value(row) != string
    return _build_interpreter(node)


def _get_plain_path(node: _Node) -> list[str]:
    """Return the member names of a path such as `a.b.c`, or an empty list for any other expression."""
    if node["type"] == "field":
        return [node["value"]]
    if node["type"] != "subexpression":
        return []
    child_paths = [_get_plain_path(child) for child in node["children"]]
    return [name for path in child_paths for name in path] if all(child_paths) else []


def _compile_path(path: list[str]) -> Evaluator:
    first_name, *other_names = path
    if not other_names:
        return lambda row: row.get(first_name, UNSET)

    def get_nested_value(row: Row) -> Any:
        value = row.get(first_name, UNSET)
        for name in other_names:
            if type(value) is not dict:
                return UNSET if value is UNSET else None
            value = value.get(name, UNSET)
        return value

    return get_nested_value


def _build_interpreter(node: _Node) -> Evaluator:
    interpreter = TreeInterpreter()

    def interpret_node(row: Row) -> Any:
        try:
            return interpreter.visit(node, row)
        except JMESPathTypeError as error:  # Its message quotes the value, which a dead letter's reason must not.
            expected_types = " or ".join(error.expected_types)
            raise ValueError(f"{error.function_name}() takes {expected_types}, not {error.actual_type}") from None
        except Exception:  # The functions raise built-in errors too, and no record may stop a worker.
            raise ValueError("the expression does not apply to values of these types") from None

    return interpret_node


def _list_children(node: _Node) -> list[_Node]:
    return [child for child in node["children"] if isinstance(child, dict)]  # The children of a slice are numbers.


def _check_function_calls(node: _Node) -> None:
    """Raise ValueError for an unknown function or a wrong argument count. JMESPath checks them only on evaluation."""
    if node["type"] == "function_expression":
        name = node["value"]
        function_table: Any = Functions.FUNCTION_TABLE
        if name not in function_table:
            raise ValueError(f"JMESPath has no function {name}()")
        signature = function_table[name]["signature"]
        argument_count = len(node["children"])
        if argument_count < len(signature) or (argument_count > len(signature) and not signature[-1].get("variadic")):
            raise ValueError(f"{name}() takes {len(signature)} argument(s), not {argument_count}")
    for child in _list_children(node):
        _check_function_calls(child)


def _list_columns(node: _Node) -> Iterator[str]:
    if node["type"] == "field":
        yield node["value"]
    elif node["type"] in (*_CHAINING_NODE_TYPES, *_PROJECTING_NODE_TYPES):
        yield from _list_columns(node["children"][0])  # The other children apply to its result.
    elif node["type"] != "expref":
        for child in _list_children(node):
            yield from _list_columns(child)
