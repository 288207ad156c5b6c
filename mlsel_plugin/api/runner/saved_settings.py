"""Keep a study's settings and modules in its journal, so that resuming can restore and check them."""

import base64
import hashlib
import pickle
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from modulefinder import ModuleFinder
from pathlib import Path
from typing import Any

import cloudpickle

from mlsel_plugin.config.describing import describe, differences, settings_in
from mlsel_plugin.config.files.document import override
from mlsel_plugin.config.files.studyfile import Origin
from mlsel_plugin.config.planning import Study, study_of
from mlsel_plugin.config.settings import Mark, Settings
from mlsel_plugin.data.files.locations import without_login
from mlsel_plugin.data.splitting.protocols import PROTOCOLS
from mlsel_plugin.errors import MlselError
from mlsel_plugin.record.storage import Record
from mlsel_plugin.record.summary import CandidateNote, Setup
from mlsel_plugin.tracking.facts import Facts


def first_facts(study: Study, setup: Setup, origin: Origin | None, uri: str, workspace: str) -> Facts:
    """Return the facts of a new journal. A study file is not copied: resuming reads it again."""
    facts = Facts(uri=uri, workspace=workspace, name=study.name, setup=setup)
    if origin is None:
        left_out = Settings.marked(Mark.OBJECT) | Settings.marked(Mark.NOT_KEPT)
        options = study.settings.model_dump(exclude=left_out, by_alias=True)
        return facts.model_copy(update={"options": options, "objects": _pickled_objects(study)})
    overrides = [
        without_login(each) for each in origin.overrides if not each.strip().startswith("tracking_uri")
    ]
    data = origin.read().data
    return facts.model_copy(
        update={
            "origin": replace(origin, source=without_login(origin.source), overrides=overrides),
            "source": data.model_dump(mode="json") | {"path": Path(data.path).name},
            "modules": module_digests(origin.folder),
        }
    )


def recalled_settings(facts: Facts) -> dict[str, Any]:
    """Return the keywords that a study from Python was started with, but for its data and candidates."""
    objects = {name: pickle.loads(base64.b64decode(text)) for name, text in facts.objects.items()}
    if "protocol" in objects:
        kind, values = objects["protocol"]
        objects["protocol"] = PROTOCOLS[kind](**values)
    return facts.options | objects


def _pickled_objects(study: Study) -> dict[str, str]:
    names = Settings.marked(Mark.OBJECT) - Settings.marked(Mark.NOT_KEPT)
    protocol = study.plan.protocol
    values = {name: getattr(study.settings, name) for name in sorted(names)}
    values["protocol"] = protocol.kind, vars(protocol)  # so that the pickle names no class of mlsel
    values["scheduler"] = _address(values["scheduler"])
    pickled = {}
    for name, value in values.items():
        with suppress(Exception):  # what cannot be pickled has to be given again
            pickled[name] = base64.b64encode(cloudpickle.dumps(value)).decode()
    return pickled


def _address(scheduler: Any) -> object:
    """Return the address of a Dask client or cluster, which do not outlive their process."""
    of_client = getattr(getattr(scheduler, "scheduler", None), "address", None)
    return of_client or getattr(scheduler, "scheduler_address", scheduler)


def module_digests(folder: Path) -> dict[str, str]:
    """Return a digest of each module that was imported from `folder`, and of those that they import there."""
    folder = folder.resolve()
    own = {each.name.removesuffix(".py") for each in folder.iterdir()} - {"mlsel_plugin", "__main__"}
    files: set[Path] = set()
    finder = ModuleFinder([str(folder)])  # it also finds imports inside functions that have not run yet
    for name, module in list(sys.modules.items()):
        top = name.partition(".")[0]
        file = getattr(module, "__dict__", {}).get("__file__")
        if top in own and file and Path(file).parent.resolve().is_relative_to(folder):
            files.add(Path(file))
            with suppress(ImportError, SyntaxError, AttributeError):  # the last is for a namespace package
                finder.import_hook(name)
    imported = [vars(found)["__file__"] for found in finder.modules.values()]
    files |= {Path(file) for file in imported if file}
    files = {file.parent.resolve() / file.name for file in files if file.is_file()}
    return {
        file.relative_to(folder).as_posix(): _digest(file)
        for file in sorted(files)
        if file.is_relative_to(folder) and file.relative_to(folder).parts[0] != "mlsel_plugin"
    }


def check_modules(folder: Path, digests: dict[str, str]) -> None:
    """Refuse to go on if one of these modules was edited or removed."""
    changed = [
        name
        for name, digest in digests.items()
        if not (folder / name).is_file() or _digest(folder / name) != digest
    ]
    if changed:
        raise MlselError(
            f"This has changed since the study began: the module {', '.join(changed)}. Put it back, or "
            "start a new study."
        )


def _digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def check_unchanged(record: Record, X: Any, y: Any, keywords: dict[str, Any]) -> None:
    """Refuse to resume a finished study with other data or settings. What is left out is no change."""
    before = record.setup
    given = {name: value for name, value in keywords.items() if value is not None}
    known = settings_in(before) | {"task": record.conclusions.task}
    if given.keys() & {"trials", "sampler", "preset"} and "candidates" not in given:
        given["candidates"] = None  # these are compared through the candidates that they give
    known["preset"] = before.preset
    if before.settings["time_budget"] is None and "trials" not in given and "candidates" in given:
        named = study_of(X, y, begun=before, **known | given).plan.recipes
        known["trials"] = {name: note.trials for name, note in before.candidates.items() if name in named}
    now = describe(study_of(X, y, begun=before, **known | given))
    if before.settings["time_budget"] is not None:  # it has chosen the trials and the samplers
        now = now.model_copy(update={"candidates": _budgeted_as(now.candidates, before.candidates)})
    changed = differences(before, now)
    _refuse([words for name, words in changed.items() if name in (*given, "features", "target")])


def check_no_overrides(record: Record, overrides: Iterable[str]) -> None:
    """Refuse to resume a finished study with a --set option that its record cannot confirm."""
    known = record.setup.settings | {"metric": record.conclusions.metric}
    given = override({}, overrides)
    if isinstance(given.get("protocol"), dict):
        known["protocol"] = {key: record.setup.protocol.get(key) for key in given["protocol"]}
    ignored = Settings.marked(Mark.HOW_IT_RUNS)
    _refuse([name for name, value in given.items() if name not in ignored and known.get(name, ...) != value])


def _budgeted_as(
    notes: dict[str, CandidateNote], before: dict[str, CandidateNote]
) -> dict[str, CandidateNote]:
    return {
        name: note.model_copy(update=before.get(name, note).model_dump(include={"trials", "sampler"}))
        for name, note in notes.items()
    }


def _refuse(changed: list[str]) -> None:
    if changed:
        raise MlselError(
            f"The study is finished, and this has changed: {'; '.join(changed)}. Resuming cannot change a "
            "finished study: start a new one, and give it this one's id as reuse to keep the fits."
        )
