"""The files that `mlsel init` writes."""

import io
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap

from mlsel_plugin.config.files.schema import StudyFile
from mlsel_plugin.config.files.studyfile import Origin, load_study
from mlsel_plugin.config.planning import Study
from mlsel_plugin.data.question import question
from mlsel_plugin.data.shuffling import ShuffleCheck
from mlsel_plugin.data.splitting.protocols import settings_of
from mlsel_plugin.data.splitting.sharing import SHARED
from mlsel_plugin.data.suspects import is_id
from mlsel_plugin.search.plan.plan import Recipe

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
      data: {{type: string}}  # the path or URI of a table of new rows, with their target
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
    given = origin.read().model_dump(mode="json", exclude_unset=True, by_alias=True)
    if given["data"].get("time") is None:  # a question is to be written into the file, and not asked
        origin = replace(origin, overrides=[*origin.overrides, "data.time=false"])
    study = load_study(origin)
    yaml, text = YAML(), io.StringIO()
    yaml.default_flow_style, yaml.width = None, 120
    yaml.dump(_document(study, given), text)
    project = MLPROJECT.format(name=json.dumps(Path(study.name).name))
    return {"study.yaml": HEAD + text.getvalue(), "MLproject": project, SCHEMA_FILE: schema()}


def _document(study: Study, given: dict[str, Any]) -> CommentedMap:
    """Return the study file: what the user has `given`, and the defaults spelled out."""
    plan, settings = study.plan, study.settings
    data = _data_section(study, given["data"])
    protocol = {k: v for k, v in settings_of(plan.protocol).items() if k not in ("gap", "select")}
    if _asked(study):  # the folds stay open, since the answer may leave few groups or times
        protocol = {k: v for k, v in protocol.items() if k not in ("outer", "inner", "folds") or v == SHARED}
    protocol |= given.get("protocol", {})
    document = CommentedMap(
        name=study.name, data=data, metric=plan.metric.name, protocol=protocol, seed=plan.seed
    )
    document.update(given | {"data": data, "protocol": protocol})
    is_quick = settings.candidates is None and settings.preset == "quick"
    if is_quick and not (settings.trials or settings.time_budget):  # those shape its spaces
        document["blend"] = plan.blend
        document["candidates"] = {name: _candidate(recipe) for name, recipe in plan.recipes.items()}
    for key, remark in REMARKS.items():
        if key in document:
            document.yaml_set_comment_before_after_key(key, before=f"\n{remark}")
    return document


def _asked(study: Study) -> list[ShuffleCheck]:
    """Row numbers need no question, as the study file drops them."""
    return [check for check in study.shuffle_checks if check.flatters and check.kind != "row_number"]


def _data_section(study: Study, given: dict[str, Any]) -> CommentedMap:
    data = study.plan.data
    section = CommentedMap(given | {"task": data.task})
    section.fa.set_block_style()
    if data.positive is not None and not data.positive_is_assumed:  # a guess would silence the question
        section["positive"] = data.positive
    asked = _asked(study)
    times = [check.column for check in asked if check.kind == "time"]
    ids = [name for name, column in data.frame.items() if is_id(column) and name not in times]
    if 0 < len(ids) < len(data.feature_names) and "features" not in section:
        section["drop"] = [*section.get("drop", []), *ids]
        section.yaml_add_eol_comment("ids and row numbers say nothing about new data", "drop")
    if asked and given.get("groups") is None and given.get("time") is None:
        for check in asked:
            section[check.kind] = None
        text = question(asked, "file", has_copies=data.copies is not None)
        section.yaml_set_comment_before_after_key(asked[0].kind, before=text, indent=2)
    return section


def _candidate(recipe: Recipe) -> dict[str, Any]:
    """Write a default candidate as a section of the study file."""
    kind = type(recipe.model)
    usual = kind().get_params()
    fixed = {name: value for name, value in recipe.model.get_params().items() if value != usual[name]}
    space = {name: each.values for name, each in recipe.space.branches[0].items()}
    section: dict[str, Any] = {"model": f"{kind.__module__.partition('._')[0]}.{kind.__name__}"}
    if fixed:
        section["params"] = fixed
    section |= {"space": space, "complexity": list(recipe.complexity)}
    return section | {"preprocess": recipe.preprocess_setting}
