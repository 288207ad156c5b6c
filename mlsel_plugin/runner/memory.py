"""What a journal keeps of a study's settings, so that resuming needs only the data and the candidates."""

import base64
import pickle
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import cloudpickle

from mlsel_plugin.config.planning import Study
from mlsel_plugin.config.settings import Mark, Settings
from mlsel_plugin.config.studyfile import Origin
from mlsel_plugin.journal.journal import Journal
from mlsel_plugin.splitting.protocols import PROTOCOLS

OBJECTS = Settings.marked(Mark.OBJECT) - Settings.marked(Mark.NOT_KEPT) - {"scheduler"}


def remember(study: Study, origin: Origin | None) -> dict[str, Any]:
    if origin:
        overrides = [each for each in origin.overrides if not each.strip().startswith("tracking_uri")]
        data = origin.read().data
        source = data.model_dump(mode="json") | {"path": Path(data.path).name}
        return {"origin": asdict(replace(origin, overrides=overrides)), "source": source}
    settings, protocol, objects = study.settings, study.plan.protocol, {}
    given = {name: getattr(settings, name) for name in OBJECTS} | {
        "protocol": (protocol.kind, vars(protocol))
    }
    for name, value in given.items():
        with suppress(Exception):  # what cannot be pickled has to be given again
            objects[name] = base64.b64encode(cloudpickle.dumps(value)).decode()
    options = settings.model_dump(
        exclude=Settings.marked(Mark.OBJECT) | Settings.marked(Mark.NOT_KEPT), by_alias=True
    )
    return {"origin": None, "source": None, "options": options, "objects": objects}


def recalled_settings(journal: Journal) -> dict[str, Any]:
    objects = {
        name: pickle.loads(base64.b64decode(text)) for name, text in journal.facts.get("objects", {}).items()
    }
    if "protocol" in objects:
        kind, values = objects["protocol"]
        objects["protocol"] = PROTOCOLS[kind](**values)
    return dict(journal.facts.get("options", {})) | objects
