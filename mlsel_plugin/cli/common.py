"""What the commands share: options, output and exit statuses."""

import atexit
import ctypes
import gc
import io
import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import click

from mlsel_plugin.data.files.locations import DOWNLOAD, shown_path
from mlsel_plugin.errors import (
    BAD_INPUT,
    FAILED,
    INTERRUPTED,
    MlselError,
    StudyFailed,
    log_failure,
    logger,
    printable,
    without_secrets,
)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else, on stdout.")
store_option = click.option("--tracking-uri", metavar="URI", help="By default MLflow's own setting.")
run_argument = click.argument("run_id", metavar="RUN")


Bounds = list[tuple[str, float]]


def _as_bounds(ctx: click.Context, option: click.Parameter, given: tuple[str, ...]) -> Bounds | None:
    """Return the bounds of all --require, or None if there is none. An MLproject file passes "" for that."""
    bounds = []
    for each in filter(None, given):
        name, _, bound = each.partition("=")
        if each.lower() != "true":
            try:
                bounds.append((name.strip(), float(bound)))
            except ValueError:
                raise click.BadParameter(f'"{each}" is no METRIC=BOUND, such as roc_auc=0.8.') from None
    return bounds if any(given) else None


require_option = click.option(
    "--require",
    "required",
    multiple=True,
    metavar="METRIC=BOUND",
    callback=_as_bounds,
    help='Exit with 4 unless the model beats the baseline and this bound. For no bound, give "true".',
)


def _log_to_stderr(ctx: click.Context, _: click.Parameter, is_verbose: bool) -> None:
    if is_verbose and not logger.handlers:
        handler, root = logging.StreamHandler(), ctx.find_root()
        root.call_on_close(partial(logger.setLevel, logger.level))
        root.call_on_close(partial(logger.removeHandler, handler))
        logger.addHandler(handler)
        logger.setLevel(logging.DEBUG)


verbose_option = click.option(
    "--verbose",
    "-v",
    is_flag=True,
    expose_value=False,
    callback=_log_to_stderr,
    help="Also print the traceback of each failure.",
)


def _download(uri: str, tracking_uri: str | None) -> Path:
    """Return a copy of a table, which lasts as long as the running command."""
    from mlsel_plugin.tracking.store.artifacts import fetch_table

    command = click.get_current_context()
    folder = command.with_resource(TemporaryDirectory(prefix="mlsel-"))
    return fetch_table(uri, tracking_uri or command.params.get("tracking_uri"), folder)


class Commands(click.Group):
    """All commands. Gives each one --verbose, and turns errors into messages and exit statuses."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        for command in (self, *self.commands.values()):
            verbose_option(command)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        gc.set_threshold(50_000)  # at Python's own, collections take a sixth of the time of the imports
        atexit.register(gc.freeze)  # or Python spends a second on collecting what the exit frees anyway
        if hasattr(sys.stdout, "reconfigure"):
            sys.stdout.reconfigure(errors="backslashreplace")
        DOWNLOAD.set(cache(_download))
        arguments = list(ctx.args)
        try:
            return super().invoke(ctx)
        except MlselError as error:
            log_failure("The command failed.", error)
            message = f"Error: {error}"
            for argument in arguments:
                message = message.replace(argument, shown_path(argument))
            click.echo(printable(without_secrets(message)), err=True)
            ctx.exit(FAILED if isinstance(error, StudyFailed) else BAD_INPUT)
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)


def say(text: str) -> None:
    """Print text on stdout, without control characters."""
    click.echo(printable(text))


def say_json(value: object) -> None:
    """Print a value as JSON on stdout."""
    click.echo(json.dumps(value, indent=2))


class _Pipe(io.FileIO):
    """An output that drops what is written once its reader has gone, as `head` does."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(data)


def _as_text(pipe: _Pipe, like: IO[str]) -> io.TextIOWrapper:
    encoding = getattr(like, "encoding", None)
    return io.TextIOWrapper(io.BufferedWriter(pipe), encoding, "backslashreplace", line_buffering=True)


@contextmanager
def stdout_kept_clear() -> Iterator[IO[str]]:
    """Send what users' models print, also from C, to stderr. Yield the real stdout.

    From here on, a closed pipe on either stream does not stop the study.
    """
    sys.stdout.flush()
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is getattr(sys, f"__{name}__") and not stream.isatty():
            setattr(sys, name, _as_text(_Pipe(stream.fileno(), "w", closefd=False), stream))
    with _as_text(_Pipe(os.dup(1), "w"), sys.stdout) as real:
        os.dup2(2, 1)
        try:
            yield real
        finally:
            sys.stdout.flush()
            if os.name == "posix":
                ctypes.CDLL(None).fflush(None)
            os.dup2(real.fileno(), 1)


@contextmanager
def writing(path: object) -> Iterator[None]:
    """Turn a failure to write this file into a refusal."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise MlselError(f"{path} cannot be written: {error.strerror or error}. Name another file.") from None
