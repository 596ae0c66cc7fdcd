"""Errors whose message is written for the user, and shown without a traceback."""


class AugFedCBTError(Exception):
    """Base of every error that the package raises on purpose."""


class InputError(AugFedCBTError, ValueError):
    """A file, option or setting is wrong. The message names the place and the cure."""


class RunError(AugFedCBTError):
    """A run could not finish."""
