"""Algorithms that adapt the step of each weight."""

from .adam import Adam, Adamax, AdamW, RAdam
from .esgd import ESGD
from .rms import ADADELTA, ADAGRAD, RMSProp
from .rprop import IRPropMinus, IRPropPlus, RProp, RPropMinus, RPropPlus

__all__ = [
    "ADADELTA",
    "ADAGRAD",
    "ESGD",
    "Adam",
    "AdamW",
    "Adamax",
    "IRPropMinus",
    "IRPropPlus",
    "RAdam",
    "RMSProp",
    "RProp",
    "RPropMinus",
    "RPropPlus",
]
