"""From a study file, or a bare table, to a checked study."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from pathlib import Path

from optuna.samplers import BaseSampler

from mlsel_plugin.config.candidates import Candidate
from mlsel_plugin.config.files.document import override, read_document
from mlsel_plugin.config.files.objects import Builder
from mlsel_plugin.config.files.schema import BaselineSection, CandidateSection, ProtocolSection, StudyFile
from mlsel_plugin.config.files.sources import SKLEARN, read_inputs
from mlsel_plugin.config.planning import Study, prepare
from mlsel_plugin.config.settings import DataOptions, FeatureOptions, Mark, Options, Settings, checked
from mlsel_plugin.data.dataset import Inputs
from mlsel_plugin.data.files.tables import SUFFIXES
from mlsel_plugin.data.splitting.protocols import PROTOCOLS, Protocol
from mlsel_plugin.errors import MlselError, at, suggest, under
from mlsel_plugin.record.summary import Setup

STUDY_SUFFIXES = (".yaml", ".yml", ".json")


@dataclass(frozen=True)
class Origin:
    """The arguments of `mlsel run`, which are enough to read the study again."""

    source: str
    cwd: str
    target: str | None = None
    overrides: list[str] = field(default_factory=list)

    @cached_property
    def is_table(self) -> bool:
        """Whether the source is a table. A file with an unknown suffix is one, unless it holds a study."""
        name = self.source.lower()
        if self.source.startswith(SKLEARN) or name.endswith((*SUFFIXES, ".xls")):
            return True
        try:
            return not name.endswith(STUDY_SUFFIXES) and "data" not in read_document(
                Path(self.cwd, self.source)
            )
        except MlselError:
            return Path(self.cwd, self.source).is_file()

    @property
    def folder(self) -> Path:
        return Path(self.cwd) if self.is_table else Path(self.cwd, self.source).parent

    def place(self) -> AbstractContextManager[None]:
        """Put the name of the study file in front of any refusal raised inside."""
        return nullcontext() if self.is_table else at(self.source)

    def read(self) -> StudyFile:
        """Read and check the study file, with the overrides applied."""
        document = (
            {"data": {"path": self.source}} if self.is_table else read_document(Path(self.cwd, self.source))
        )
        if self.target and isinstance(document.get("data"), dict):
            document["data"]["target"] = self.target
        return checked(StudyFile, override(document, self.overrides))


def load_study(origin: Origin, begun: Setup | None = None) -> Study:
    """Read a study file and its table, and plan the study. A resumed one has `begun` already."""
    with origin.place():
        return prepare(*_load_inputs(origin, begun), begun)


def _load_inputs(origin: Origin, begun: Setup | None) -> tuple[Inputs, Settings]:
    file = origin.read()
    settings = _settings(file, Builder(origin.folder))
    if not (settings.name or origin.is_table):
        stem = Path(origin.source).stem
        settings = settings.model_copy(update={"name": None if stem == "study" else stem})
    side = [file.baseline.column] if file.baseline and file.baseline.column else []
    return read_inputs(
        file.data, origin.folder, side, begun.data if begun else None, settings.tracking_uri
    ), settings


def _settings(file: StudyFile, builder: Builder) -> Settings:
    """Return the file's settings, with each object built from its description."""
    values = {name: getattr(file, name) for name in Options.model_fields | FeatureOptions.model_fields}
    values |= {name: getattr(file.data, name) for name in DataOptions.model_fields}
    if "protocol" not in file.model_fields_set:
        values["protocol"] = None
    for name in sorted(Settings.marked(Mark.OBJECT)):
        if values[name] is not None:
            values[name] = _build(name, values[name], builder)
    return Settings.model_construct(**values)


def _build(key: str, given: object, builder: Builder) -> object:
    """Build one setting. Any that is not named here can be written as {class: ...} or {import: ...}."""
    if key == "costs":  # its keys are the user's classes
        return given
    if isinstance(given, ProtocolSection):
        return _protocol(given, builder)
    if key == "candidates" and isinstance(given, dict):
        return {name: _candidate(f"candidates.{name}", section, builder) for name, section in given.items()}
    if isinstance(given, BaselineSection):
        return _baseline(given, builder)
    with at(key):
        if key == "sampler":
            sampler = builder.named(given)
            return partial(_seeded, sampler) if isinstance(sampler, type) else sampler
        return builder.named(given) if key in ("metric", "metrics") else builder.value(given)


def _baseline(section: BaselineSection, builder: Builder) -> Candidate | dict[str, str]:
    keys = section.model_dump(exclude_unset=True, exclude_none=True)
    if list(keys) == ["column"]:
        return keys
    if section.column is not None or section.model is None:
        raise MlselError("baseline: Give either {column: name}, or a model with its params.")
    return _candidate("baseline", CandidateSection(**keys), builder)


def _candidate(key: str, section: CandidateSection, builder: Builder) -> Candidate:
    with under(key):
        return replace(
            builder.candidate(section), features=section.features, drop=section.drop, version=section.version
        )


def _seeded(sampler: Callable[..., BaseSampler], seed: int) -> BaseSampler:
    return sampler(seed=seed)


def _protocol(section: ProtocolSection, builder: Builder) -> Protocol:
    protocol, values = PROTOCOLS[section.kind], {}
    known = [each.name for each in fields(protocol)]
    for key, value in section.model_dump(exclude={"kind"}, exclude_none=True).items():
        with at(f"protocol.{key}"):
            if key not in known:
                raise MlselError(f'The kind "{section.kind}" has no such key. {suggest(key, known)}')
            values[key] = builder.value(value)
    made: Protocol = protocol(**values)
    return made
