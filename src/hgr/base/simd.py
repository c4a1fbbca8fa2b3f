"""A row of one matrix added to a row of another, eight numbers at a time.

The compiler's own vector loops first check that rows do not overlap, which for rows this short
takes longer than the sums: 3 to 6 times as long in all.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 8


def in_every_lane(builder: Any, number: Any, lanes: int) -> Any:
    """Code for a vector of one number."""
    one = builder.insert_element(ir.VectorType(number.type, lanes)(None), number, ir.IntType(64)(0))
    return builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), lanes)(None))


@intrinsic  # type: ignore[untyped-decorator]
def add_row(typing: Any, out: Any, i: Any, given: Any, j: Any, factor: Any) -> Any:
    """In a kernel, `out[i] += factor * given[j]`, for C-ordered matrices of floats."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        rows = []
        for place in 0, 2:
            matrix = context.make_array(signature.args[place])(context, builder, arguments[place])
            width = builder.extract_value(matrix.shape, 1)
            rows.append(builder.gep(matrix.data, [builder.mul(arguments[place + 1], width)]))
        whole = builder.and_(width, width.type(-LANES))
        for lanes, start, stop in (LANES, width.type(0), whole), (1, whole, width):
            kind = ir.VectorType(ir.DoubleType(), lanes)
            scale = in_every_lane(builder, arguments[4], lanes)
            with cgutils.for_range_slice(builder, start, stop, width.type(lanes)) as (k, _):
                target, source = (
                    builder.bitcast(builder.gep(row, [k]), kind.as_pointer()) for row in rows
                )
                term = builder.fmul(builder.load(source, align=8), scale)
                builder.store(builder.fadd(builder.load(target, align=8), term), target, align=8)

    return types.void(out, types.int64, given, types.int64, types.float64), generate
