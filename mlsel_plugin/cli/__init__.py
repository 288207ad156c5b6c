"""The `mlsel` command. Each command imports what it needs itself, so that --help answers at once."""

import click

from mlsel_plugin.cli import evaluating, predicting, reading, running, starting
from mlsel_plugin.cli.common import Commands
from mlsel_plugin.version import __version__

COMMANDS = [
    starting.init, running.run, running.resume, running.sync, reading.list_studies, reading.show,
    reading.compare, predicting.predict, evaluating.evaluate, reading.verify, reading.delete, starting.ui,
]  # fmt: skip


@click.group(cls=Commands, commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="mlsel")
def main() -> None:
    """Choose a model, estimate its error on new data, and keep the evidence in MLflow.

    \b
    Start with:   mlsel run data.csv --target y
    Exit status:  0 done, 1 failed, 2 bad input, 3 not yet fully uploaded, 4 below `require`, 130 interrupted
    """
