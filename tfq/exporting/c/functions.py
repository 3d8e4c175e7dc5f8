"""What each elementwise operation is in C, and the small functions that `math.h` lacks for that."""

from tfq.exporting.c.syntax import TYPES

# In a template, `$f` is the suffix of math.h's functions for float, and `$t` the name of the operands' dtype.
_MATH = {
    "Atan": "atan",
    "Ceil": "ceil",
    "Cos": "cos",
    "Erf": "erf",
    "Erfc": "erfc",
    "Exp": "exp",
    "Expm1": "expm1",
    "Floor": "floor",
    "Log": "log",
    "Log1p": "log1p",
    "Round": "rint",
    "Sin": "sin",
    "Sqrt": "sqrt",
    "Tanh": "tanh",
}
_OPERATORS = {
    "AddV2": "+",
    "BiasAdd": "+",
    "Sub": "-",
    "Mul": "*",
    "RealDiv": "/",
    "Equal": "==",
    "NotEqual": "!=",
    "Less": "<",
    "LessEqual": "<=",
    "Greater": ">",
    "GreaterEqual": ">=",
    "LogicalAnd": "&&",
    "LogicalOr": "||",
}
TEMPLATES = {
    **{operation: f"{name}$f({{}})" for operation, name in _MATH.items()},
    **{operation: f"{{}} {sign} {{}}" for operation, sign in _OPERATORS.items()},
    "Abs": "abs_$t({})",
    "Elu": "elu({})",
    "FloorDiv": "floor_div_$t({}, {})",
    "FloorMod": "floor_mod_$t({}, {})",
    "IsFinite": "isfinite({}) != 0",
    "IsNan": "isnan({}) != 0",
    "LeakyRelu": "leaky_relu({}, {})",
    "LogicalNot": "!{}",
    "Maximum": "max_$t({}, {})",
    "Minimum": "min_$t({}, {})",
    "Neg": "-{}",
    "Pow": "pow$f({}, {})",
    "Reciprocal": "1 / {}",
    "Relu": "relu({})",
    "Rsqrt": "1 / sqrt$f({})",
    "SelectV2": "{} ? {} : {}",
    "Selu": "selu({})",
    "Sigmoid": "sigmoid({})",
    "Sign": "sign_$t({})",
    "Softplus": "softplus({})",
    "Square": "square_$t({})",
    "SquaredDifference": "square_$t(({}) - ({}))",
}


def _function(result: str, name: str, parameters: str, body: str) -> tuple[str, str]:
    return name, f"static {result} {name}({parameters})\n{{\n    return {body};\n}}"


def _for_dtype(dtype: str) -> list[tuple[str, str]]:
    kind, is_float, f = TYPES[dtype], dtype.startswith("float"), "f" * (dtype == "float32")
    one, two = f"{kind} x", f"{kind} x, {kind} y"
    # Unlike fmax and fmin, they pass a NaN on, so that the checks see it.
    or_nan = " || isnan(x)" * is_float
    quotient = f"floor{f}(x / y)" if is_float else "y ? x / y - (x % y && (x < 0) != (y < 0)) : 0"
    rest = f"fmod{f}(x, y)" if is_float else "(x % y)"
    remainder = f"{'' if is_float else '!y ? 0 : '}{rest} + ({rest} != 0 && (x < 0) != (y < 0) ? y : 0)"
    return [
        _function(kind, f"abs_{dtype}", one, f"fabs{f}(x)" if is_float else "x < 0 ? -x : x"),
        _function(kind, f"floor_div_{dtype}", two, quotient),
        _function(kind, f"floor_mod_{dtype}", two, remainder),
        _function(kind, f"max_{dtype}", two, f"x > y{or_nan} ? x : y"),
        _function(kind, f"min_{dtype}", two, f"x < y{or_nan} ? x : y"),
        _function(kind, f"sign_{dtype}", one, "x > 0 ? 1 : x < 0 ? -1 : x"),
        _function(kind, f"square_{dtype}", one, "x * x"),
        # C leaves it undefined what a cast makes of NaN, or of a number that is too large.
        _function("long long", f"whole_{dtype}", one, f"fabs{f}(x) < 9223372036854775808.0{f} ? (long long)x : 0"),
    ]


DEFINITIONS = dict(
    [
        *(each for dtype in TYPES for each in _for_dtype(dtype)),
        _function("float", "elu", "float x", "x < 0 ? expm1f(x) : x"),
        _function("float", "leaky_relu", "float x, float slope", "x < 0 ? slope * x : x"),
        _function("float", "relu", "float x", "x < 0 ? 0 : x"),
        _function("float", "selu", "float x", "1.050701f * (x < 0 ? 1.6732632f * expm1f(x) : x)"),
        _function("float", "sigmoid", "float x", "1 / (1 + expf(-x))"),
        _function("float", "softplus", "float x", "x > 20 ? x : log1pf(expf(x))"),
        # A bad input must not read beyond a table, before the checks refuse it.
        _function("long", "within", "long long index, long size", "index >= 0 && index < size ? (long)index : 0"),
    ]
)
RESERVED = [*DEFINITIONS, *(name + f for name in (*_MATH.values(), "pow") for f in ("", "f")), "isfinite", "isnan"]
