"""Writes one LLVM function, as text. Only numbers and the names of operations go into it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from rlkit.backends.native.tiling import power_of_two

TYPES = {
    torch.float32: "float",
    torch.float64: "double",
    torch.bool: "i1",
    torch.uint8: "i8",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
}
_UNSIGNED = (torch.bool, torch.uint8)
# For floats, signed integers and unsigned integers.
_BINARY = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": ("frem", "srem", "urem"),
    "shr": ("", "ashr", "lshr"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
    **{name: ("", name, name) for name in ("and", "or", "xor", "shl")},
}


class Value(NamedTuple):
    """A register or a constant: a scalar if it has one lane, and else a vector."""

    name: str
    dtype: torch.dtype
    lanes: int = 1

    @property
    def type(self) -> str:
        return type_of(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def type_of(dtype: torch.dtype, lanes: int) -> str:
    return TYPES[dtype] if lanes == 1 else f"<{lanes} x {TYPES[dtype]}>"


class Assembler:
    """An instruction that is asked for twice in one scope is written once."""

    def __init__(self) -> None:
        self.declarations: set[str] = set()
        self.can_fail = False
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._known: dict[str, str] = {}
        self._block = "body"
        self._count = 0

    def text(self) -> str:
        """The body of a function that returns whether a check failed."""
        lines = [*self._entry, "br label %body", "body:", *self._lines, "ret i1 0", "fail:", "ret i1 1"]
        return "\n".join(lines)

    def _fresh(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def emit(self, instruction: str) -> str:
        if instruction not in self._known:
            self._known[instruction] = name = "%" + self._fresh()
            self._lines.append(f"{name} = {instruction}")
        return self._known[instruction]

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def slot(self, number: int, type_: str) -> str:
        """An entry of the function's table, read once on entry."""
        self._entry.append(f"%a{number} = getelementptr i64, ptr %table, i64 {number}")
        self._entry.append(f"%s{number} = load {type_}, ptr %a{number}")
        return f"%s{number}"

    def _start_block(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self._block = label

    def repeat(
        self,
        stop: int | str,
        step: int,
        carried: list[Value],
        body: Callable[[str, list[Value]], list[Value]],
        start: str = "0",
    ) -> list[Value]:
        """for i in range(start, stop, step): carried = body(i, carried). It runs at least once."""
        # LLVM takes a vector apart between blocks unless its length is a power of two.
        lengths = [value.lanes for value in carried]
        carried = [self._resized(value, power_of_two(value.lanes)) for value in carried]
        before, label, outer_scope = self._block, self._fresh(), dict(self._known)
        self.do(f"br label %{label}")
        self._start_block(label)
        position = len(self._lines)
        counter = Value("%" + self._fresh(), torch.int64)
        inputs = [value._replace(name="%" + self._fresh()) for value in carried]
        outputs = body(counter.name, list(map(self._resized, inputs, lengths)))
        outputs = [self._resized(value, power_of_two(value.lanes)) for value in outputs]
        following = counter._replace(name=self.emit(f"add nuw nsw {counter}, {step}"))
        phis = zip(
            [counter, *inputs], [Value(start, torch.int64), *carried], [following, *outputs], strict=True
        )
        self._lines[position:position] = [
            f"{now.name} = phi {now.type} [{first.name}, %{before}], [{later.name}, %{self._block}]"
            for now, first, later in phis
        ]
        done, after = self.emit(f"icmp eq {following}, {stop}"), self._fresh()
        self.do(f"br i1 {done}, label %{after}, label %{label}")
        self._start_block(after)
        self._known = outer_scope
        return list(map(self._resized, outputs, lengths))

    def only_if(self, test: str, body: Callable[[], object]) -> None:
        condition, inside, after, outer_scope = (
            self.emit(test),
            self._fresh(),
            self._fresh(),
            dict(self._known),
        )
        self.do(f"br i1 {condition}, label %{inside}, label %{after}")
        self._start_block(inside)
        body()
        self.do(f"br label %{after}")
        self._start_block(after)
        self._known = outer_scope

    def _resized(self, vector: Value, lanes: int) -> Value:
        if vector.lanes == lanes:
            return vector
        return self.shuffle(
            vector, vector, [lane if lane < vector.lanes else "poison" for lane in range(lanes)]
        )

    def require(self, valid: Value) -> None:
        bits = valid.name if valid.lanes == 1 else self.emit(f"bitcast {valid} to i{valid.lanes}")
        holds, after = self.emit(f"icmp eq i{valid.lanes} {bits}, -1"), self._fresh()
        self.do(f"br i1 {holds}, label %{after}, label %fail")
        self._start_block(after)
        self.can_fail = True

    def shuffle(self, a: Value, b: Value, picks: Sequence[int | str]) -> Value:
        if len(picks) == 1:
            return self.extract(a, int(picks[0]))
        mask = ", ".join(f"i32 {pick}" for pick in picks)
        return Value(self.emit(f"shufflevector {a}, {b}, <{len(picks)} x i32> <{mask}>"), a.dtype, len(picks))

    def extract(self, vector: Value, lane: int) -> Value:
        if vector.lanes == 1:
            return vector
        return Value(self.emit(f"extractelement {vector}, i32 {lane}"), vector.dtype)

    def gather(self, scalars: Sequence[Value], lanes: int) -> Value:
        vector = Value("poison", scalars[0].dtype, lanes)
        for lane, scalar in enumerate(scalars):
            vector = vector._replace(name=self.emit(f"insertelement {vector}, {scalar}, i32 {lane}"))
        return vector

    def spread(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        one = self.gather([value], lanes)
        name = self.emit(f"shufflevector {one}, {one.type} poison, <{lanes} x i32> zeroinitializer")
        return one._replace(name=name)

    def transpose(self, vectors: list[Value]) -> list[Value]:
        """A square of a power of two: that many perfect shuffles swap the row and the column."""
        size, half = len(vectors), len(vectors) // 2
        zipped = [lane // 2 + lane % 2 * size for lane in range(2 * size)]
        for _ in range(half.bit_length()):
            pairs = zip(vectors[:half], vectors[half:], strict=True)
            vectors = [
                self.shuffle(a, b, picks) for a, b in pairs for picks in (zipped[:size], zipped[size:])
            ]
        return vectors

    def _call(self, name: str, args: Sequence[Value]) -> Value:
        self.declarations.add(f"declare {args[0].type} @{name}({', '.join(x.type for x in args)})")
        return args[0]._replace(name=self.emit(f"call {args[0].type} @{name}({', '.join(map(str, args))})"))

    def cast(self, x: Value, dtype: torch.dtype) -> Value:
        source, target = x.dtype, type_of(dtype, x.lanes)
        if source.is_floating_point and not dtype.is_floating_point:
            # Unfrozen, the conversion of a NaN would let LLVM drop a bounds check on it.
            whole = dtype if dtype.itemsize >= 4 else torch.int32
            raw = Value(self.emit(f"fptosi {x} to {type_of(whole, x.lanes)}"), whole, x.lanes)
            return self.cast(raw._replace(name=self.emit(f"freeze {raw}")), dtype)
        if x.type == target:
            return x._replace(dtype=dtype)
        if source.is_floating_point:
            op = "fpext" if dtype == torch.float64 else "fptrunc"
        elif dtype.is_floating_point:
            op = "uitofp" if source in _UNSIGNED else "sitofp"
        elif dtype == torch.bool or dtype.itemsize < source.itemsize:
            op = "trunc"
        else:
            op = "zext" if source in _UNSIGNED else "sext"
        return Value(self.emit(f"{op} {x} to {target}"), dtype, x.lanes)

    def operate(self, op: str, dtype: torch.dtype, args: Sequence[Value], function: str = "") -> Value:
        lanes = max(x.lanes for x in args)
        if op == "call":
            results = [self._call(function, [self.extract(x, lane) for x in args]) for lane in range(lanes)]
            return results[0] if lanes == 1 else self.gather(results, lanes)
        args = [self.spread(x, lanes) for x in args]
        x = args[0]
        if op == "cast":
            return self.cast(x, dtype)
        if op in _BINARY:
            kind = 0 if x.dtype.is_floating_point else 2 if x.dtype in _UNSIGNED else 1
            op = "or" if op == "add" and dtype == torch.bool else op
            instruction = f"{_BINARY[op][kind]} {x}, {args[1].name}"
        elif op == "select":
            instruction = f"select {x}, {args[1]}, {args[2]}"
        elif op == "neg":
            instruction = f"fneg {x}"
        elif op == "bitcast":
            instruction = f"bitcast {x} to {type_of(dtype, lanes)}"
        else:
            return self._call(f"llvm.{op}.{f'v{lanes}' if lanes > 1 else ''}f{8 * dtype.itemsize}", args)
        return Value(self.emit(instruction), dtype, lanes)
