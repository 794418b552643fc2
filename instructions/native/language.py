"""What a native function may use.

It has assignments, `if`, `while`, `for` over `range`, `rolled` or `unrolled`, `break`, `continue`
and `return`; Python's operators but `**`; `abs`, `min`, `max`, `int`, `float`, `bool` and the
functions of `math`; its module's numbers and tuples; other native functions; and the names below.

- An int has 64 bits and wraps. Narrower cells of an array are widened as they are read.
- Floats follow IEEE 754, and raise nothing. `min(a, b)` is `a if a < b else b`. A number that is
  written out takes the type of the other operand, so `0.5 * x` keeps single precision.
- A variable has the type of its annotation, or else of its first value. One that is assigned only
  once, to a number known while compiling, stays known; an `if` on such keeps only one branch.
- Nothing checks an index or an int's divisor. `array + n` is the array from its nth cell on.
- Operators work lane by lane on vectors, and stretch numbers to them. `v[k]` is one lane.
  `a if test else b` chooses lane by lane if its test is a vector, and then computes both.
- A record is a `NamedTuple` of values that travel together. It may be made, assigned once, read by
  field, passed and returned. As a parameter it stands for its fields: Python passes `*record`.
"""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

# A parameter that is not annotated as a kind of number has the type of its argument, and the
# function is compiled once for each combination of those. Annotations count by their names, so
# those of a record need `from __future__ import annotations`.

#: The cells of a contiguous array, in the order of memory.
Array: TypeAlias = Any
#: An array of any layout, from its first cell. The caller passes the strides.
Strided: TypeAlias = Any
#: A vector, or a number of any type.
Lanes: TypeAlias = Any
#: A float of the precision of the kernel's first array of floats, or else a double.
Real: TypeAlias = float
Unsigned: TypeAlias = int
#: An argument that is known while compiling.
Constant: TypeAlias = int
Constants: TypeAlias = tuple[Any, ...]
#: An argument that stays known while compiling if it is.
MaybeConstant: TypeAlias = int

#: The functions of `math` that LLVM has itself, and those that the C library has. Unlike Python's,
#: `floor`, `ceil` and `trunc` give floats.
IN_LLVM = ("sqrt", "fabs", "floor", "ceil", "trunc", "copysign")
IN_C_LIBRARY = (
    *("exp", "expm1", "log", "log1p", "log2", "log10", "pow", "fmod", "erf", "erfc", "hypot"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "cbrt", "exp2", "lgamma"),
)


class Primitive(NamedTuple):
    """A function that only the compiler can call. `intrinsics.py` defines each."""

    name: str

    def __call__(self, *arguments: Any) -> Any:
        raise TypeError(f"{self.name} can be called only in a native function")


#: `for k in unrolled(n)`: a copy of the body for each k, which is known while compiling.
unrolled = Primitive("unrolled")
#: A `range` that LLVM neither vectorises nor pads with copies: for short or hand-tiled loops.
rolled = Primitive("rolled")
#: `scratch(count, like)`: a local array of values such as `like`, not cleared. If all indexes are
#: known while compiling, it lives in registers.
scratch = Primitive("scratch")
#: `registers(count, array)`: a `scratch` of vectors of zeros, as `lanes_of(array)` has them.
registers = Primitive("registers")

real = Primitive("real")
unsigned = Primitive("unsigned")
int32 = Primitive("int32")
#: `cast(x, like)`: x as the kind of number that `like` is, or holds.
cast = Primitive("cast")
#: `bits_of(x)`: a float's bits as an int of its width. `from_bits` goes back.
bits_of = Primitive("bits_of")
from_bits = Primitive("from_bits")
#: `width_of(x)`: the bits of a number, of a lane or of an array's cell.
width_of = Primitive("width_of")

#: `fma(a, b, c)`: a * b + c, rounded once where the processor can.
fma = Primitive("fma")
#: `fuses()`: whether it can.
fuses = Primitive("fuses")
#: `where(test, yes, no)`: a choice without a branch, lane by lane.
where = Primitive("where")
#: Division that cuts towards zero, as in C.
quotient = Primitive("quotient")
remainder = Primitive("remainder")
#: Whether the exact result for two ints would not fit in one.
add_overflows = Primitive("add_overflows")
subtract_overflows = Primitive("subtract_overflows")
multiply_overflows = Primitive("multiply_overflows")

#: `lanes_of(x)`: a vector's lanes, or how many of an array's cells fill a register.
lanes_of = Primitive("lanes_of")
#: `load(array, at, lanes[, count])`: a vector. Lanes from `count` on are 0, and are not read.
load = Primitive("load")
#: `store(array, at, vector[, count])`: lanes from `count` on are not written.
store = Primitive("store")
#: `gather(array, indexes)`: a vector of the cells at a vector of places.
gather = Primitive("gather")
#: `splat(x, lanes)`: x in each lane.
splat = Primitive("splat")
#: `iota(lanes)`: 0, 1, 2 ...
iota = Primitive("iota")
#: `shuffle(a, b, *places)`: the lanes at these places of a followed by b.
shuffle = Primitive("shuffle")
#: `halves(vector)`: its lower and its upper lanes.
halves = Primitive("halves")
#: `sum_of(vector)`: its lanes added in a fixed order.
sum_of = Primitive("sum_of")
any_of = Primitive("any_of")
#: `prefetch(array, at)`: a hint that a cell will be read. It need not exist.
prefetch = Primitive("prefetch")

#: `address_of(array)`, as an int; `array_at(address, like)` goes back.
address_of = Primitive("address_of")
array_at = Primitive("array_at")
#: `call_at(address, *arguments)`: the int that a C function gives.
call_at = Primitive("call_at")
#: `pause()`: a hint that a loop is waiting for another thread.
pause = Primitive("pause")
#: `atomic_add(array, at, x)` and `atomic_swap(array, at, x)` give the value before.
atomic_add = Primitive("atomic_add")
atomic_swap = Primitive("atomic_swap")
atomic_read = Primitive("atomic_read")
#: `atomic_replace(array, at, old, new)`: whether the cell held `old`, and so now holds `new`.
atomic_replace = Primitive("atomic_replace")
