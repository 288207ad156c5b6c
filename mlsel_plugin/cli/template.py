"""The files that `mlsel init` writes."""

import io
import json
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap

from mlsel_plugin.config.files.schema import StudyFile
from mlsel_plugin.config.files.studyfile import Origin, load_study
from mlsel_plugin.data.groups import likely_groups
from mlsel_plugin.data.leaks import is_id
from mlsel_plugin.data.splitting.protocols import settings_of
from mlsel_plugin.search.plan.plan import Recipe
from mlsel_plugin.search.plan.spaces import Choices

SCHEMA_FILE = "study.schema.json"
HEAD = f"""\
# yaml-language-server: $schema={SCHEMA_FILE}
# Check this study with `mlsel run study.yaml --dry-run`, and run it with `mlsel run study.yaml`.
"""
MLPROJECT = """\
# Run it where mlsel is installed: mlflow run . --backend mlsel
# Override a key of the study:     mlflow run . --backend mlsel -P set=seed=1
# Score a model on new rows:       mlflow run . --backend mlsel -e evaluate -P model=RUN -P data=new.csv
name: {name}

entry_points:
  main:
    parameters:
      study: {{type: string, default: study.yaml}}
      caller: {{type: path, default: .}}  # MLflow turns this into the folder that you are in
    command: "python -m mlsel_plugin run {{study}} --caller {{caller}}"
  evaluate:
    parameters:
      model: {{type: string}}  # a study's run id, or a models:/ URI
      data: {{type: path}}  # a table of new rows, with their target
      promote: {{type: string, default: ""}}  # NAME@ALIAS
      caller: {{type: path, default: .}}
    command: "python -m mlsel_plugin evaluate {{model}} {{data}} --promote {{promote}} --caller {{caller}}"
"""
REMARKS = {
    "data": "Also: features, categorical, weight, and read for a separator, a decimal mark or an encoding.\n"
    "If several rows belong to one customer or patient, name that column as groups.\n"
    "If the model is to predict the future, name the column with the time as time.",
    "metric": "This one chooses. Report more with metrics, such as [mae, r2] or [accuracy, roc_auc].",
    "protocol": "Outer folds test, and inner folds choose. Other kinds: holdout and kfold.",
    "seed": "The same seed gives the same result, with any number of workers.",
    "candidates": "Each is an importable estimator and a space: lists, or ranges as {low, high, log, step}.\n"
    "Gaps, text and dates are handled inside each fold, unless you set preprocess: none.",
}


def schema() -> str:
    """Return the JSON Schema of a study file."""
    return json.dumps(StudyFile.model_json_schema(), indent=1, ensure_ascii=False) + "\n"


def project_files(origin: Origin) -> dict[str, str]:
    """Return the text of each file of a new project, by its name."""
    study, given = (
        load_study(origin),
        origin.read().model_dump(mode="json", exclude_unset=True, by_alias=True),
    )
    plan, columns = study.plan, dict(study.plan.data.frame.items())
    data = CommentedMap(given.pop("data") | {"task": plan.data.task})
    if plan.data.positive is not None:
        data["positive"] = plan.data.positive
    ids = [name for name, column in columns.items() if is_id(column)]
    if ids and len(ids) < len(columns) and "features" not in data:
        data["drop"] = [*data.get("drop", []), *ids]
        data.yaml_add_eol_comment("ids and row numbers say nothing about new data", "drop")
    target = plan.data.y if plan.data.codes is None else plan.data.codes
    likely = likely_groups(list(columns.values()), target.astype(float) if target.ndim == 1 else None)
    groups = [column.name for column in likely if column.notna().all()]
    if groups and not {"groups", "time"} & set(data):
        data["groups"] = None
        data.yaml_add_eol_comment(
            f"perhaps {json.dumps(groups[0])}, which has several rows for each value", "groups"
        )
    protocol = {
        key: value for key, value in settings_of(plan.protocol).items() if key not in ("gap", "select")
    }
    document = CommentedMap(
        name=study.name, data=data, metric=plan.metric.name, protocol=protocol, seed=plan.seed
    )
    document.update(given | {"protocol": protocol | given.get("protocol", {})})
    settings = study.settings
    is_quick = settings.candidates is None and settings.preset == "quick"
    if not (is_quick and (settings.trials or settings.time_budget)):  # those shape its spaces
        document.setdefault("candidates", {name: _candidate(recipe) for name, recipe in plan.recipes.items()})
    for key, remark in REMARKS.items():
        if key in document:
            document.yaml_set_comment_before_after_key(key, before=f"\n{remark}")
    yaml, text = YAML(), io.StringIO()
    yaml.default_flow_style, yaml.width = None, 120
    data.fa.set_block_style()
    yaml.dump(document, text)
    project = MLPROJECT.format(name=json.dumps(Path(study.name).name))
    return {"study.yaml": HEAD + text.getvalue(), "MLproject": project, SCHEMA_FILE: schema()}


def _candidate(recipe: Recipe) -> dict[str, Any]:
    """Write a default candidate as a section of the study file."""
    kind = type(recipe.model)
    usual = kind().get_params()
    fixed = {name: value for name, value in recipe.model.get_params().items() if value != usual[name]}
    space = {
        name: each.values
        if isinstance(each, Choices)
        else {key: each.describe()[key] for key in ("low", "high", "log")}
        for name, each in recipe.space.branches[0].items()
    }
    return (
        {"model": f"{kind.__module__.partition('._')[0]}.{kind.__name__}"}
        | ({"params": fixed} if fixed else {})
        | {"space": space, "complexity": list(recipe.complexity)}
        | ({} if recipe.space.is_listed else {"trials": recipe.trials})
    )
