"""Theano's names, served from the installed library."""
