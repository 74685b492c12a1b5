"""Vector registers for Numba, so that a kernel is written once for every CPU.

Only the width of a register and the 8-bit product depend on the instruction set.
Positions count elements from the start of a C-contiguous array, whatever its shape, and are not checked.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen
from numba.extending import models, register_model

from cqa_runtime.support.compiling import cached_njit

# Numba's type stubs describe neither its settings nor how intrinsics are called.
_numba: Any = numba
config, njit, intrinsic = _numba.config, _numba.njit, _numba.extending.intrinsic

FEATURES = set((codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(","))
LANES = 16 if "+avx512bw" in FEATURES else 8
HAS_VNNI = ("+avx512vnni" if LANES == 16 else "+avxvnni") in FEATURES
# Without VNNI, x86 adds byte products in pairs that saturate at 16 bits, unless one side has only 7.
UNSIGNED_MIDPOINT = 128 if HAS_VNNI else 64
# Widening those pairs would take a second multiplication, so a lane keeps two 16-bit sums until `to_floats`.
# They wrap on the way, and are right if their final values fit.
SHORT_SUMS = "+avx2" in FEATURES and not HAS_VNNI

# Kernels avoid array reductions such as `.max()`: to load one that has any, Numba imports SciPy, which is slow.
kernel = cached_njit(nogil=True, error_model="numpy")
inlined = njit(forceinline=True, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)

_I32 = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTS = ir.VectorType(_I32, LANES)
_SHORTS = ir.VectorType(ir.IntType(16), 2 * LANES)
_BYTES = ir.VectorType(ir.IntType(8), 4 * LANES)
_PAIR_BYTES, _PAIR_SHORTS = {
    16: ("llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512"),
    8: ("llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx2.pmadd.wd"),
}[LANES]


class _Register(types.Type):
    def __init__(self, element: str) -> None:
        self.element = element
        super().__init__(f"{element}x{LANES}")


@register_model(_Register)
class _RegisterModel(models.PrimitiveModel):
    def __init__(self, manager: Any, register: _Register) -> None:
        super().__init__(manager, register, _FLOATS if register.element == "float32" else _INTS)


_REGISTERS = {types.float32: _Register("float32"), types.int32: _Register("int32")}
_floats, _ints = _REGISTERS.values()
Typed = tuple[Any, Callable[..., Any]]


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    register = context.get_value_type(_REGISTERS[signature.args[0].dtype])
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), register.as_pointer())


def _fill(builder: Any, value: Any) -> Any:
    empty = ir.VectorType(value.type, LANES)(ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(empty, value, _I32(0)), empty, _INTS(None))


@intrinsic
def load(_: Any, array: Any, position: Any) -> Typed:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return _REGISTERS[array.dtype](array, types.intp), build


@intrinsic
def broadcast(_: Any, array: Any, position: Any) -> Typed:
    """One element of the array, in every lane."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        element = context.get_value_type(array.dtype)
        return _fill(builder, builder.load(builder.bitcast(address, element.as_pointer())))

    return _REGISTERS[array.dtype](array, types.intp), build


@intrinsic
def store(_: Any, array: Any, position: Any, register: Any) -> Typed:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.void(array, types.intp, _REGISTERS[array.dtype]), build


@intrinsic
def splat(_: Any, value: Any) -> Typed:
    return _floats(types.float32), lambda _c, builder, _s, arguments: _fill(builder, arguments[0])


@intrinsic
def add(_: Any, left: Any, right: Any) -> Typed:
    return _floats(_floats, _floats), lambda _c, builder, _s, arguments: builder.fadd(*arguments)


@intrinsic
def multiply(_: Any, left: Any, right: Any) -> Typed:
    return _floats(_floats, _floats), lambda _c, builder, _s, arguments: builder.fmul(*arguments)


@intrinsic
def maximum(_: Any, left: Any, right: Any) -> Typed:
    def build(_c: Any, builder: Any, _s: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments), *arguments)

    return _floats(_floats, _floats), build


@intrinsic
def to_floats(_: Any, sums: Any) -> Typed:
    """Each lane's sum of byte products."""

    def build(_c: Any, builder: Any, _s: Any, arguments: Any) -> Any:
        sums = arguments[0]
        if SHORT_SUMS:
            sums = _call(builder, _PAIR_SHORTS, _INTS, builder.bitcast(sums, _SHORTS), _SHORTS([1] * 2 * LANES))
        return builder.sitofp(sums, _FLOATS)

    return _floats(_ints), build


@intrinsic
def total(_: Any, register: Any) -> Typed:
    def build(_c: Any, builder: Any, _s: Any, arguments: Any) -> Any:
        register, half = arguments[0], LANES // 2
        while half:
            swapped = _INTS([lane ^ half for lane in range(LANES)])
            register = builder.fadd(register, builder.shuffle_vector(register, register, swapped))
            half //= 2
        return builder.extract_element(register, _I32(0))

    return types.float32(_floats), build


@intrinsic
def at_least(_: Any, left: Any, right: Any) -> Typed:
    """A bit for each lane in which left >= right."""

    def build(_c: Any, builder: Any, _s: Any, arguments: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">=", *arguments), ir.IntType(LANES))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(_floats, _floats), build


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Typed:
    return types.int64(types.int64), lambda _c, builder, _s, a: builder.cttz(a[0], ir.IntType(1)(1))


@intrinsic
def count_bits(_: Any, bits: Any) -> Typed:
    return types.int64(types.int64), lambda _c, builder, _s, arguments: builder.ctpop(arguments[0])


@intrinsic
def accumulate(_: Any, sums: Any, left: Any, right: Any) -> Typed:
    """sums + left * right. An integer lane holds four bytes, unsigned on the left, and adds all four products."""

    def build(_c: Any, builder: Any, _s: Any, arguments: Any) -> Any:
        if sums == _ints:
            return _accumulate_bytes(builder, *arguments)
        return _call(builder, f"llvm.fmuladd.v{LANES}f32", _FLOATS, *arguments[1:], arguments[0])

    return sums(sums, sums, sums), build


def _accumulate_bytes(builder: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    if HAS_VNNI:
        return _call(builder, f"llvm.x86.avx512.vpdpbusd.{LANES * 32}", _INTS, sums, unsigned, signed)
    if SHORT_SUMS:
        pairs = _call(builder, _PAIR_BYTES, _SHORTS, builder.bitcast(unsigned, _BYTES), builder.bitcast(signed, _BYTES))
        return builder.bitcast(builder.add(builder.bitcast(sums, _SHORTS), pairs), _INTS)
    for byte in range(4):
        up, down = _INTS([24 - 8 * byte] * LANES), _INTS([24] * LANES)
        left, right = (builder.lshr(builder.shl(unsigned, up), down), builder.ashr(builder.shl(signed, up), down))
        sums = builder.add(sums, builder.mul(left, right))
    return sums
