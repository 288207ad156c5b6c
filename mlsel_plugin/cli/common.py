"""What the commands share: options, output and exit statuses."""

import ctypes
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from mlsel_plugin.errors import BAD_INPUT, FAILED, INTERRUPTED, MlselError, StudyFailed
from mlsel_plugin.text import printable, without_secrets

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else, on stdout.")
store_option = click.option("--tracking-uri", metavar="URI", help="By default MLflow's own setting.")
run_argument = click.argument("run_id", metavar="RUN")


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        if hasattr(sys.stdout, "reconfigure"):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except MlselError as error:
            click.echo(printable(without_secrets(f"Error: {error}")), err=True)
            ctx.exit(FAILED if isinstance(error, StudyFailed) else BAD_INPUT)
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)


def say(text: str) -> None:
    click.echo(printable(text))


def say_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))


@contextmanager
def stdout_kept_clear() -> Iterator[Any]:
    """Send what users' models print, also from C, to stderr. Yields the real stdout."""
    sys.stdout.flush()
    with os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="backslashreplace") as real:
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
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise MlselError(f"{path} cannot be written: {error.strerror or error}. Name another file.") from None
