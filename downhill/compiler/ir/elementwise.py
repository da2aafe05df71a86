"""The table of elementwise functions, among which are those that reduce."""

import math
import operator
from dataclasses import dataclass
from enum import Enum

import numpy as np


@dataclass(frozen=True, eq=False)
class Traits:
    op: str = ""  # The name of the libraries' scalar op that it stands for.
    cost: int = 20  # Hundredths of a nanosecond for a float32, roughly. They decide whether threads are worth waking.
    is_test: bool = False  # The result is boolean. Otherwise the arguments have the dtype of the result.
    identity: float | None = None  # Of one that reduces.
    reduction: str = ""  # What a user calls that.
    ufunc: np.ufunc | None = None  # NumPy's form, for merging totals.


class Fn(Enum):
    ADD = Traits("Add", 1, identity=0, reduction="sum", ufunc=np.add)
    MULTIPLY = Traits("Mul", 1, identity=1, reduction="product", ufunc=np.multiply)
    MAXIMUM = Traits("Maximum", 1, identity=-math.inf, reduction="maximum", ufunc=np.maximum)
    MINIMUM = Traits("Minimum", 1, identity=math.inf, reduction="minimum", ufunc=np.minimum)
    AND = Traits("AND", 1, identity=True, reduction="all", ufunc=np.logical_and)
    OR = Traits("OR", 1, identity=False, reduction="any", ufunc=np.logical_or)

    CAST = Traits("Cast", 1)
    COPY = Traits("Identity", 1)
    BARRIER = Traits("downhill.Barrier", 0)  # A copy that no rule looks through.
    SET = Traits(cost=1)  # The later of two values, for a scatter.
    BFLOAT16 = Traits(cost=2)  # A float32 that is rounded to one.
    SWITCH = Traits("Switch", 1)

    LESS = Traits("LT", 1, is_test=True)
    LESS_EQUAL = Traits("LE", 1, is_test=True)
    GREATER = Traits("GT", 1, is_test=True)
    GREATER_EQUAL = Traits("GE", 1, is_test=True)
    EQUAL = Traits("EQ", 1, is_test=True)
    NOT_EQUAL = Traits("NEQ", 1, is_test=True)
    ISNAN = Traits("IsNan", 1, is_test=True)
    ISINF = Traits("IsInf", 1, is_test=True)

    SUBTRACT = Traits("Sub", 1)
    NEGATIVE = Traits("Neg", 1)
    ABSOLUTE = Traits("Abs", 1)
    SIGN = Traits("Sign", 1)
    SQUARE = Traits("Sqr", 1)
    XOR = Traits("XOR", 1)
    INVERT = Traits("Invert", 1)
    CLIP = Traits("Clip", 1)
    CEIL = Traits("Ceil", 1)
    FLOOR = Traits("Floor", 1)
    TRUNC = Traits("Trunc", 1)
    RINT = Traits("RoundHalfToEven", 1)
    DEG2RAD = Traits("Deg2Rad", 1)
    RAD2DEG = Traits("Rad2Deg", 1)
    DIVIDE = Traits("TrueDiv", 6)
    RECIPROCAL = Traits("Reciprocal", 6)
    SQRT = Traits("Sqrt", 8)
    FLOOR_DIVIDE = Traits("IntDiv")
    REMAINDER = Traits("Mod")
    ROUND = Traits("RoundHalfAwayFromZero")
    POWER = Traits("Pow")
    THREEFRY_FIRST = Traits("downhill.ThreefryFirst", 60)
    THREEFRY_SECOND = Traits("downhill.ThreefrySecond", 60)

    EXP = Traits("Exp")
    EXP2 = Traits("Exp2")
    EXPM1 = Traits("Expm1")
    LOG = Traits("Log")
    LOG2 = Traits("Log2")
    LOG10 = Traits("Log10")
    LOG1P = Traits("Log1p")
    LOG1MEXP = Traits("Log1mexp")
    SIGMOID = Traits("Sigmoid")
    SOFTPLUS = Traits("Softplus")
    XLOGX = Traits("XlogX")
    XLOGY = Traits("XlogY0")
    SIN = Traits("Sin")
    COS = Traits("Cos")
    TAN = Traits("Tan")
    SINH = Traits("Sinh")
    COSH = Traits("Cosh")
    TANH = Traits("Tanh")
    ASIN = Traits("ArcSin")
    ACOS = Traits("ArcCos")
    ATAN = Traits("ArcTan")
    ATAN2 = Traits("ArcTan2")
    ASINH = Traits("ArcSinh")
    ACOSH = Traits("ArcCosh")
    ATANH = Traits("ArcTanh")

    ERF = Traits("Erf")
    ERFC = Traits("Erfc")
    ERFCX = Traits("Erfcx", 40)
    GAMMALN = Traits("GammaLn", 50)
    PSI = Traits("Psi", 50)
    TRIGAMMA = Traits("TriGamma", 50)
    GAMMAINC = Traits("GammaInc", 1000)
    GAMMAINCC = Traits("GammaIncC", 1000)
    CHI2SF = Traits("Chi2SF", 1000)
    BETAINC = Traits("BetaInc", 1000)
    # Aesara's slopes of those in their shape parameters.
    GAMMAINC_SLOPE = Traits("GammaIncDer", 1500)
    GAMMAINCC_SLOPE = Traits("GammaIncCDer", 1500)
    BETAINC_SLOPE = Traits("BetaIncDer", 1500)

    # Each of these is the function of its name in ``scipy.special``, which kernels call by address.
    ERFINV = Traits("Erfinv", 1000)
    ERFCINV = Traits("Erfcinv", 1000)
    NDTRI_EXP = Traits("NdtriExp", 1500)
    OWENS_T = Traits("Owens_t", 5000)
    GAMMA = Traits("Gamma", 1000)
    GAMMAINCINV = Traits("GammaIncInv", 20000)
    GAMMAINCCINV = Traits("GammaIncCInv", 20000)
    BETAINCINV = Traits("BetaIncInv", 50000)
    HYP2F1 = Traits("Hyp2F1", 10000)
    I0 = Traits("I0", 1500)
    I1 = Traits("I1", 1500)
    I0E = Traits("pymc.distributions.dist_math.I0e", 1500)
    I1E = Traits("pymc.distributions.dist_math.I1e", 1600)
    IV = Traits("Iv", 10000)
    IVE = Traits("Ive", 10000)
    KVE = Traits("Kve", 10000)
    J0 = Traits("J0", 1000)
    J1 = Traits("J1", 1000)
    JV = Traits("Jv", 10000)

    def __init__(self, traits: Traits) -> None:
        self.traits, self.label = traits, self.name.lower()

    def __repr__(self) -> str:
        return self.label

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        return operator.getitem, (Fn, self.name)

    __hash__ = object.__hash__

    @property
    def ufunc(self) -> np.ufunc:
        assert self.traits.ufunc is not None
        return self.traits.ufunc

    def identity(self, dtype: str) -> float:
        """The result of reducing nothing."""
        value = self.traits.identity
        assert value is not None
        if math.isinf(value) and np.dtype(dtype).kind != "f":
            return value > 0 if dtype == "bool" else np.iinfo(dtype).max if value > 0 else np.iinfo(dtype).min
        return value


OF_SCALAR_OP = {function.traits.op: function for function in Fn if function.traits.op}
