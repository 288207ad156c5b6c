"""Keep a study's settings in its journal, so that resuming needs only the data and the candidates."""

import base64
import pickle
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import cloudpickle

from mlsel_plugin.config.planning import Study
from mlsel_plugin.config.settings import Mark, Settings
from mlsel_plugin.config.studyfile import Origin
from mlsel_plugin.journal.facts import Facts
from mlsel_plugin.record.summary import Setup
from mlsel_plugin.runner.modules import module_digests
from mlsel_plugin.splitting.protocols import PROTOCOLS


def first_facts(study: Study, setup: Setup, origin: Origin | None, uri: str, workspace: str) -> Facts:
    """Return the facts of a new journal. A study file is not copied: resuming reads it again."""
    facts = Facts(uri=uri, workspace=workspace, name=study.name, setup=setup)
    if origin is None:
        left_out = Settings.marked(Mark.OBJECT) | Settings.marked(Mark.NOT_KEPT)
        options = study.settings.model_dump(exclude=left_out, by_alias=True)
        return facts.model_copy(update={"options": options, "objects": _pickled_objects(study)})
    overrides = [each for each in origin.overrides if not each.strip().startswith("tracking_uri")]
    data = origin.read().data
    return facts.model_copy(
        update={
            "origin": replace(origin, overrides=overrides),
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
    return facts.old_defaults | facts.options | objects


def _pickled_objects(study: Study) -> dict[str, str]:
    names, protocol = Settings.marked(Mark.OBJECT) - Settings.marked(Mark.NOT_KEPT), study.plan.protocol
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
    return getattr(getattr(scheduler, "scheduler", None), "address", None) or getattr(
        scheduler, "scheduler_address", scheduler
    )
