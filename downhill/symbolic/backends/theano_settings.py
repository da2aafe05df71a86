"""Theano's settings that downhill itself follows."""

from types import SimpleNamespace

settings = SimpleNamespace(device="cpu")
