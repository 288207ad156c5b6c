"""From a study file, or a bare table, to a checked study."""

from contextlib import nullcontext
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Any

from mlsel_plugin.config.document import override, read_document
from mlsel_plugin.config.objects import Builder
from mlsel_plugin.config.planning import Study, prepare
from mlsel_plugin.config.schema import ProtocolSection, StudyFile
from mlsel_plugin.config.settings import Options, Settings, checked
from mlsel_plugin.config.sources import SKLEARN, read_inputs
from mlsel_plugin.data.dataset import Inputs
from mlsel_plugin.data.tables import SUFFIXES
from mlsel_plugin.errors import MlselError, at, suggest, under
from mlsel_plugin.splitting.protocols import PROTOCOLS


@dataclass(frozen=True)
class Origin:
    """What the command line said: enough to read the study again."""

    source: str
    cwd: str
    target: str | None = None
    overrides: list[str] = field(default_factory=list)

    @property
    def is_table(self) -> bool:
        return self.source.startswith(SKLEARN) or self.source.lower().endswith((*SUFFIXES, ".xls"))

    @property
    def folder(self) -> Path:
        return Path(self.cwd) if self.is_table else Path(self.cwd, self.source).parent

    def place(self) -> Any:
        return nullcontext() if self.is_table else at(self.source)

    def read(self) -> StudyFile:
        document = (
            {"data": {"path": self.source}} if self.is_table else read_document(Path(self.cwd, self.source))
        )
        if self.target and isinstance(document.get("data"), dict):
            document["data"]["target"] = self.target
        return checked(StudyFile, override(document, self.overrides))


def load_study(origin: Origin) -> Study:
    with origin.place():
        return prepare(*load_inputs(origin))


def load_inputs(origin: Origin) -> tuple[Inputs, Settings]:
    file = origin.read()
    settings = _settings(file, Builder(origin.folder))
    if not (settings.name or origin.is_table):
        stem = Path(origin.source).stem
        settings = settings.model_copy(update={"name": None if stem == "study" else stem})
    return read_inputs(file.data, origin.folder), settings


def _settings(file: StudyFile, builder: Builder) -> Settings:
    def named(key: str, name: Any) -> Any:
        with at(key):
            return builder.imported(name) if name and ("." in name or ":" in name) else name

    candidates = {}
    for name, section in (file.candidates or {}).items():
        with under(f"candidates.{name}"):
            candidates[name] = builder.candidate(section)
    sampler, metrics = named("sampler", file.sampler), file.metrics or []
    with at("pruner"):
        pruner = builder.value(file.pruner)
    return Settings(
        **file.model_dump(include=set(Options.model_fields), by_alias=True),
        candidates=None if file.candidates is None else candidates,
        protocol=_protocol(file.protocol, builder),
        sampler=partial(_seeded, sampler) if isinstance(sampler, type) else sampler,
        pruner=pruner,
        metric=named("metric", file.metric),
        metrics={name: named("metrics", each) for name, each in metrics.items()}
        if isinstance(metrics, dict)
        else [named("metrics", each) for each in metrics],
        scheduler=file.scheduler,
        task=file.data.task,
        positive=file.data.positive,
    )


def _seeded(sampler: Any, seed: int) -> Any:
    return sampler(seed=seed)


def _protocol(section: ProtocolSection, builder: Builder) -> Any:
    protocol, values = PROTOCOLS[section.kind], {}
    known = [each.name for each in fields(protocol)]
    for key, value in section.model_dump(exclude={"kind"}, exclude_none=True).items():
        with at(f"protocol.{key}"):
            if key not in known:
                raise MlselError(f'The kind "{section.kind}" has no such key. {suggest(key, known)}')
            values[key] = builder.value(value)
    return protocol(**values)
