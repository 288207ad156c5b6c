"""mlsel predict."""

import json
from pathlib import Path

import click

from mlsel_plugin.cli.common import json_option, run_argument, stdout_kept_clear, store_option, writing
from mlsel_plugin.cli.running import set_option
from mlsel_plugin.errors import MlselError, one_line


@click.command()
@run_argument
@click.argument("data", metavar="DATA.csv")
@click.option("--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="By default stdout.")
@click.option("--proba", is_flag=True, help="Add each class's probability.")
@set_option
@store_option
@json_option
def predict(
    run_id: str,
    data: str,
    output: Path | None,
    proba: bool,
    overrides: tuple[str, ...],
    tracking_uri: str | None,
    as_json: bool,
) -> None:
    """Apply a study's model to a table, and write CSV with a line for each row.

    The table is read as the study's was. To change that: --set data.read.sep=";"
    """
    import pandas as pd

    from mlsel_plugin.delivery.new_rows import read_rows
    from mlsel_plugin.record.spreadsheet import write_csv
    from mlsel_plugin.tracking.reading import LoggedStudy

    if output and output.exists() and Path(data).exists() and output.samefile(data):
        raise MlselError(f"{output} is the input. Name another file for the predictions.")
    study = LoggedStudy.find(run_id, tracking_uri)
    rows = read_rows(study.record.summary, data, overrides)
    with stdout_kept_clear():
        served = study.served_model()
        if proba and not hasattr(served.model, "predict_proba"):
            raise MlselError("--proba: This model gives no probabilities. Leave the flag out.")
        try:
            values = served.predict(rows)
            result = (
                pd.DataFrame(values).add_prefix("prediction_")
                if values.ndim > 1
                else pd.DataFrame({"prediction": values})
            )
            if proba:
                result = result.join(served.predict(rows, {"output": "proba"}).add_prefix("proba_"))
        except (ValueError, TypeError) as error:
            raise MlselError(
                f"{data}: The model cannot use these rows ({one_line(error)}). Mend them."
            ) from None
    with writing(output or "stdout"), click.open_file(str(output or "-"), "w", encoding="utf-8") as stream:
        if as_json:
            json.dump(result.to_dict("records"), stream)
        else:
            write_csv(result, stream)
