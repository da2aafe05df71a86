"""Translates a routine from Python to LLVM.

It may have ``for`` over a ``range`` with a constant step, ``while``, ``if``, ``break``, ``return``, assignments,
``+ - * /``, ``//`` of positive integers, single comparisons, ``and`` and indexing. A variable keeps the
type of its first value.
"""

import ast
from typing import Any

from llvmlite import ir

_INT, _FLOAT = ir.IntType(64), ir.DoubleType()
_ARITHMETIC = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.FloorDiv: "sdiv"}
_COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}


def emit_routine(source: str, kinds: tuple[str, ...], name: str) -> str:
    """A kind is ``int``, ``float``, or for an array NumPy's letter for its elements and their size."""
    definition: Any = ast.parse(source).body[0]
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(_INT, list(map(_type_of, kinds))), name)
    _Translator(function, [each.arg for each in definition.args.args]).translate(definition.body)
    return str(module)


def _type_of(kind: str) -> Any:
    if kind in ("int", "float"):
        return _INT if kind == "int" else _FLOAT
    return {"d8": _FLOAT, "i4": ir.IntType(32), "l4": ir.IntType(32), "l8": _INT, "q8": _INT}[kind].as_pointer()


class _Translator:
    def __init__(self, function: Any, names: list[str]) -> None:
        self._entry, self._first = ir.IRBuilder(function.append_basic_block()), function.append_basic_block()
        self._builder, self._exits = ir.IRBuilder(self._first), list[Any]()
        self._cells: dict[str, Any] = {}
        for name, argument in zip(names, function.args):
            self._assign(ast.Name(name), argument)

    def translate(self, body: list[Any]) -> None:
        self._block(body, lambda: self._builder.ret(_INT(0)))
        self._entry.branch(self._first)

    def _block(self, body: list[Any], finish: Any) -> None:
        for statement in body:
            self._statement(statement)
        if not self._builder.block.is_terminated:
            finish()

    def _statement(self, node: Any) -> None:
        builder = self._builder
        match node:
            case ast.Expr(ast.Constant()):  # The docstring.
                pass
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                for target, value in list(zip(targets, map(self._value, values))):
                    self._assign(target, value)
            case ast.Assign([target], value):
                self._assign(target, self._value(value))
            case ast.AugAssign(target, op, value):
                self._assign(target, self._value(ast.BinOp(target, op, value)))
            case ast.Return(value):
                builder.ret(self._value(value))
            case ast.Break():
                builder.branch(self._exits[-1])
            case ast.If(test, body, others):
                taken, other, after = (builder.append_basic_block() for _ in range(3))
                self._branch(test, taken, other)
                for block, statements in (taken, body), (other, others):
                    builder.position_at_end(block)
                    self._block(statements, lambda: builder.branch(after))
                builder.position_at_end(after)
            case ast.While(test, body):
                self._loop(test, body)
            case ast.For(ast.Name() as counter, ast.Call(ast.Name("range"), limits), body):
                start, stop = limits[:2] if len(limits) > 1 else (ast.Constant(0), limits[0])
                step, end = ast.literal_eval(limits[2]) if len(limits) > 2 else 1, ast.Name(f"end {node.lineno}")
                self._statement(ast.Assign([ast.Tuple([counter, end])], ast.Tuple([start, stop])))
                test = ast.Compare(counter, [ast.Lt() if step > 0 else ast.Gt()], [end])
                self._loop(test, [*body, ast.AugAssign(counter, ast.Add(), ast.Constant(step))])
            case _:
                raise NotImplementedError(ast.dump(node))

    def _loop(self, test: Any, body: list[Any]) -> None:
        builder = self._builder
        head, inside, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(head)
        builder.position_at_end(head)
        self._branch(test, inside, after)
        builder.position_at_end(inside)
        self._exits.append(after)
        self._block(body, lambda: builder.branch(head))
        builder.position_at_end(self._exits.pop())

    def _branch(self, test: Any, taken: Any, other: Any) -> None:
        builder = self._builder
        match test:
            case ast.BoolOp(ast.And(), [*firsts, last]):
                for each in firsts:
                    self._branch(each, following := builder.append_basic_block(), other)
                    builder.position_at_end(following)
                self._branch(last, taken, other)
            case ast.Compare(left, [op], [right]):
                sides = self._value(left), self._value(right)
                compare = builder.icmp_signed if sides[0].type == _INT else builder.fcmp_ordered
                builder.cbranch(compare(_COMPARISONS[type(op)], *sides), taken, other)
            case _:
                raise NotImplementedError(ast.dump(test))

    def _value(self, node: Any) -> Any:
        builder = self._builder
        match node:
            case ast.Name() | ast.Subscript():
                value = builder.load(self._address(node))
                return builder.sext(value, _INT) if isinstance(value.type, ir.IntType) else value
            case ast.BinOp(left, op, right):
                sides = self._value(left), self._value(right)
                return getattr(builder, "f" * (sides[0].type == _FLOAT) + _ARITHMETIC[type(op)])(*sides)
        number = ast.literal_eval(node)
        return _FLOAT(number) if isinstance(number, float) else _INT(number)

    def _address(self, node: Any) -> Any:
        if isinstance(node, ast.Name):
            return self._cells[node.id]
        return self._builder.gep(self._value(node.value), [self._value(node.slice)], inbounds=True)

    def _assign(self, target: Any, value: Any) -> None:
        if isinstance(target, ast.Name) and target.id not in self._cells:
            self._cells[target.id] = self._entry.alloca(value.type)
        address = self._address(target)
        self._builder.store(self._builder.trunc(value, address.type.pointee) if value.type == _INT else value, address)
