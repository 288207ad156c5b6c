"""The logger "mlsel_plugin", which gets the tracebacks that messages leave out."""

import logging
import traceback

from mlsel_plugin.text import printable, without_secrets

logger = logging.getLogger("mlsel_plugin")


def log_failure(what: str, error: BaseException) -> None:
    """Log, at level DEBUG, the tracebacks of an error and of all that led to it. Passwords are left out."""
    if not logger.isEnabledFor(logging.DEBUG):
        return
    link = report = traceback.TracebackException.from_exception(error)
    while link.__cause__ or link.__context__:
        link.__suppress_context__ = False  # `raise ... from None` hides the very cause that is wanted here
        link = link.__cause__ or link.__context__ or link
    logger.debug("%s\n%s", what, printable(without_secrets("".join(report.format()))))
