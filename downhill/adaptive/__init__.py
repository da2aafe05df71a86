"""Algorithms that adapt the step of each weight."""

from .adam import Adam, Adamax, AdamW, RAdam
from .esgd import ESGD
from .muon import Muon
from .prodigy import Prodigy
from .rms import ADADELTA, ADAGRAD, RMSProp
from .rprop import IRPropMinus, IRPropPlus, RProp, RPropMinus, RPropPlus
from .schedule_free import ScheduleFree
from .soap import SOAP

__all__ = [
    "ADADELTA",
    "ADAGRAD",
    "ESGD",
    "SOAP",
    "Adam",
    "AdamW",
    "Adamax",
    "IRPropMinus",
    "IRPropPlus",
    "Muon",
    "Prodigy",
    "RAdam",
    "RMSProp",
    "RProp",
    "RPropMinus",
    "RPropPlus",
    "ScheduleFree",
]
