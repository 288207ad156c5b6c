"""mlsel verify."""

from dataclasses import asdict
from pathlib import Path

import click

from mlsel_plugin.cli.common import json_option, run_argument, say, say_json, stdout_kept_clear, store_option
from mlsel_plugin.errors import FAILED
from mlsel_plugin.text import count

MOST_SHOWN = 30


@click.command()
@run_argument
@click.option(
    "--data",
    metavar="FILE",
    help="A table or study file, for checking the digest and repeating fits. This runs logged code.",
)
@click.option("--target", metavar="COLUMN", help="The table's target, if the study had no name for it.")
@click.option(
    "--fits", type=click.IntRange(0), default=10, show_default=True, help="How many fits to repeat."
)
@store_option
@json_option
def verify(
    run_id: str, data: str | None, target: str | None, fits: int, tracking_uri: str | None, as_json: bool
) -> None:
    """Recompute a logged study, and say whether its record is true."""
    from mlsel_plugin.config.studyfile import Origin
    from mlsel_plugin.tracking.reading import LoggedStudy
    from mlsel_plugin.verify import verdict

    source = Origin(data, str(Path.cwd()), target) if data else None
    with stdout_kept_clear():
        found = verdict.verify(LoggedStudy.find(run_id, tracking_uri), source, fits)
    if as_json:
        say_json({"ok": not found.problems} | asdict(found))
    else:
        for problem in found.problems[:MOST_SHOWN]:
            say(f"Run {problem.run_id or '(gone)'} at {problem.key}: {problem.message}")
        if found.problems:
            say(f"The record is NOT true: {count(len(found.problems), 'problem')}.")
        else:
            say(f"The record is true: its splits, choices, scores and {count(found.runs, 'run')} agree.")
            if data and not found.fits_repeated:
                say("The data is the study's.")
            elif data:
                say(
                    f"The data is the study's, and {count(found.fits_repeated, 'repeated fit')} came out the "
                    "same."
                )
        for line in found.skipped:
            say(line)
    if found.problems:
        raise SystemExit(FAILED)
