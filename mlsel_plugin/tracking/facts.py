"""What a journal knows about its study: the content of facts.json."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema

from mlsel_plugin.config.files.studyfile import Origin
from mlsel_plugin.record.formats.journals import FORMAT
from mlsel_plugin.record.summary import Setup
from mlsel_plugin.tracking.layout.place import RunLocation
from mlsel_plugin.tracking.layout.runs import Run

# Before Python 3.12, pydantic cannot check a TypedDict of the standard library.
StoredRun = Annotated[Run, GetPydanticSchema(lambda _, handler: handler(dict[str, Any]))]


class Ending(BaseModel):
    """What is left to upload once a study has ended."""

    model_config = ConfigDict(frozen=True, validate_by_name=True)

    run: StoredRun
    """The last state of the study run."""
    views: list[Any] = []
    model: bool = False
    """Whether the journal's folder holds a model."""
    register_as: str | bool | None = Field(None, alias="register")


class Facts(BaseModel):
    """All that is needed, besides the fits, to resume a study or to finish its upload."""

    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    uri: str
    """The tracking store, without its password."""
    workspace: str | None = None
    """MLflow's workspace. It is "" if the study had none, and None if that was not recorded."""
    name: str
    setup: Setup
    origin: Origin | None = None
    """How the study was started from the command line. None if it was started from Python."""
    source: dict[str, Any] | None = None
    """The study file's data section."""
    modules: dict[str, str] = {}
    """A digest of each module beside the study file that the study uses, by its relative path."""
    options: dict[str, Any] = {}
    """A Python call's plain settings."""
    objects: dict[str, str] = {}
    """A Python call's other settings, pickled and in base64."""
    place: RunLocation | None = None
    """None until the study has its run."""
    ending: Ending | None = None
    undelivered: str | None = None
    """The selected candidate, if its fit on all rows failed. Resuming repeats that fit."""
    budget_left: float | None = None
    """The seconds for fits that a time budget had left when it last granted trials. `setup` has those."""
    estimate_logged: bool = False
    """Whether the study run has its metrics already, from an attempt that gave no model."""

    @property
    def is_complete(self) -> bool:
        """Whether nothing is left to fit."""
        return self.ending is not None and self.undelivered is None

    def to_json(self) -> dict[str, Any]:
        """Return plain values for facts.json. A fact that is not known yet has no key."""
        unknown = {name for name in ("place", "ending") if getattr(self, name) is None}
        setup = self.setup.model_dump(mode="json")
        return self.model_dump(by_alias=True, exclude={"setup", *unknown}) | {"setup": setup}
