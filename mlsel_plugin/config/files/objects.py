"""Build the estimators, spaces and other objects that a study file names."""

import functools
import inspect
import itertools
import math
import operator
import pkgutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from optuna.distributions import FloatDistribution, IntDistribution
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline, make_pipeline

from mlsel_plugin.config.boosters import BOOSTERS, booster_class
from mlsel_plugin.config.built_in import FAMILIES, Family
from mlsel_plugin.config.candidates import Candidate
from mlsel_plugin.config.files.schema import CandidateSection, RangeSection, StepSection, number_from_text
from mlsel_plugin.config.functions import can_call, is_training_function
from mlsel_plugin.config.recipes import check_names
from mlsel_plugin.config.settings import checked
from mlsel_plugin.errors import MlselError, at, one_line, suggest
from mlsel_plugin.models.functions import FunctionModel
from mlsel_plugin.search.plan.estimators import default_of, is_count

MOST_BRANCHES = 1000
Branch = dict[str, Any]  # one alternative of a space: a list or a distribution for each parameter


@dataclass(frozen=True)
class Builder:
    """Makes Python objects from their descriptions in a study file."""

    folder: Path  # the study file's folder, whose modules can be imported

    def named(self, given: object) -> object:
        """Import each dotted name in `given`. Leave built-in names, such as "rmse", as they are."""
        if isinstance(given, list):
            return [self.named(each) for each in given]
        if isinstance(given, dict):
            return {key: self.named(each) for key, each in given.items()}
        is_dotted = isinstance(given, str) and ("." in given or ":" in given) and "@" not in given
        return self.imported(str(given)) if is_dotted else given

    def imported(self, name: str) -> Any:
        """Import the object with this dotted name."""
        top = name.replace(":", ".").partition(".")[0]
        is_beside = top.isidentifier() and any((self.folder / own).exists() for own in (f"{top}.py", top))
        if is_beside and str(self.folder) not in sys.path:
            sys.path.insert(0, str(self.folder))
        try:
            return pkgutil.resolve_name(name)
        except AttributeError as error:
            remedy = suggest(error.name, [own for own in dir(error.obj) if not own.startswith("_")])
            raise MlselError(f'"{name}" does not exist. {remedy}') from None
        except Exception as error:
            raise MlselError(
                f'"{name}" cannot be imported ({one_line(error)}). Check the name, and install its package.'
            ) from None

    def value(self, given: Any, default: Any = None) -> Any:
        """Build a parameter's value.

        Its default says if a list stands for a tuple, which YAML lacks, and if '0.1' stands for a number.
        """
        if isinstance(given, str) and type(default) in (int, float):
            return number_from_text(given)
        if isinstance(given, list):
            values = [self.value(each) for each in given]
            return tuple(values) if isinstance(default, tuple) else values
        if not isinstance(given, dict):
            return given
        if set(given) == {"import"}:
            return self.imported(str(given["import"]))
        if set(given) - {"params"} in ({"class"}, {"model"}):
            return self.instance(str(given.get("class", given.get("model"))), given.get("params", {}))
        return {key: self.value(each) for key, each in given.items()}

    def instance(self, name: str, params: dict[str, Any]) -> Any:
        """Make an object of the named class or built-in family."""
        if name in BOOSTERS:
            raise MlselError(f'model: "{name}" is a whole candidate. As a step, give its class.')
        if name not in FAMILIES and "." not in name and ":" not in name:
            raise MlselError(
                f'model: "{name}" is no built-in family. {suggest(name, [*FAMILIES, *BOOSTERS])} Give any '
                "other model with its module, as in sklearn.svm.SVR."
            )
        with at("model"):
            make = FAMILIES.get(name) or self.imported(name)
        with at("params"):
            try:
                known = inspect.signature(make).parameters
                takes_any = any(each.kind is each.VAR_KEYWORD for each in known.values())
                for key in params:
                    if key not in known and not takes_any:
                        raise MlselError(f'{make.__name__} has no parameter "{key}". {suggest(key, known)}')
                defaults = {key: parameter.default for key, parameter in known.items()}
                values = {key: self.value(value, defaults.get(key)) for key, value in params.items()}
                if takes_any and hasattr(make, "get_params") and "estimator" not in known:
                    check_names(make(), values)
                return make(**values)
            except MlselError:
                raise
            except Exception as error:
                raise MlselError(
                    f'"{name}" cannot be made of these ({one_line(error)}). Mend them.'
                ) from None

    def candidate(self, section: CandidateSection) -> Candidate:
        """Build a candidate with its model and space."""
        spaces: list[list[Branch]] = []
        if isinstance(section.model, list):
            model, spaces = self._pipeline(section.model)
            with at("params"):
                params = self._typed(section.params, model)
                check_names(model, params)
                model.set_params(**params)
        else:
            model = self._model(section.model, section.params)
        with at("predict"):
            predict = None if section.predict is None else self.imported(section.predict)
        with at("space"):
            if _is_import(section.space):
                if spaces:
                    raise MlselError("An imported space gives all of θ. Remove the steps' own spaces.")
                given = section.space
                space = self.imported(given) if isinstance(given, str) else self.value(given)
            else:
                if section.space is not None:
                    spaces.append(self._branches(section.space, model))
                space = _product(spaces)
        is_family = isinstance(section.model, str) and section.model in FAMILIES | BOOSTERS
        return Candidate(
            Family(str(section.model), self._typed(section.params, model)) if is_family else model,
            space,
            predict,
            fit_params=self.value(section.fit_params),
            **section.model_dump(include={"complexity", "trials", "preprocess", "early_stopping"}),
        )

    def _model(self, name: str, params: dict[str, Any]) -> Any:
        """Build a candidate's one model. A function is for training, unless it makes one of `params`."""
        if name in BOOSTERS:  # the task is not known yet, and the regressor stands in for its parameters
            model = booster_class(name, "regression")()
            with at("params"):
                check_names(model, params)
            return model
        if "." in name or ":" in name:
            with at("model"):
                named = self.imported(name)
            if is_training_function(named) and not _is_factory(named, params):
                with at("params"):
                    return FunctionModel(
                        named, params={key: self.value(each) for key, each in params.items()}
                    )
        return self.instance(name, params)

    def _pipeline(self, listed: list[Any]) -> tuple[Pipeline, list[list[Branch]]]:
        sections, models = [], []
        for position, step in enumerate(listed):
            with at(f"model.{position}"):
                section = checked(StepSection, {"model": step} if isinstance(step, str) else step)
                sections.append(section)
                skips = section.model == "passthrough"
                models.append("passthrough" if skips else self.instance(section.model, section.params))
        usual_names = [name for name, _ in make_pipeline(*models).steps]
        names = [section.name or usual for section, usual in zip(sections, usual_names, strict=True)]
        if not names or len(set(names)) < len(names) or any("__" in name for name in names):
            raise MlselError('model: Give at least one step, and each a name of its own, without "__".')
        spaces = []
        for position, (name, section, model) in enumerate(zip(names, sections, models, strict=True)):
            if section.space is not None:
                with at(f"model.{position}.space"):
                    branches = self._branches(section.space, model)
                spaces.append([_for_step(name, branch) for branch in branches])
        resamples = any(hasattr(model, "fit_resample") for model in models)
        pipeline = self.imported("imblearn.pipeline.Pipeline") if resamples else Pipeline
        return pipeline(list(zip(names, models, strict=True))), spaces

    def _typed(self, params: dict[str, Any], model: BaseEstimator) -> dict[str, Any]:
        return {name: self.value(value, default_of(model, name)) for name, value in params.items()}

    def _branches(self, given: Any, model: BaseEstimator) -> list[Branch]:
        if _is_import(given):
            raise MlselError("Only the candidate's own space can be imported. Move it there.")
        branches = given if isinstance(given, list) else [given]
        if not (branches and all(isinstance(branch, dict) for branch in branches)):
            raise MlselError("Give each parameter a list or a range, as in {C: {low: 0.1, high: 10}}.")
        return [self._branch(branch, model) for branch in branches]

    def _branch(self, given: dict[Any, Any], model: BaseEstimator) -> Branch:
        return {str(name): self._dimension(str(name), values, model) for name, values in given.items()}

    def _dimension(self, name: str, given: object, model: BaseEstimator) -> Any:
        with at(name):
            if isinstance(given, list):
                default = default_of(model, name)
                return [self.value(each, default) for each in given]
            if not isinstance(given, dict):
                raise MlselError(
                    f"{given!r} is one value. Give a list or {{low, high}}, or move it to params."
                )
            if "class" in given or "import" in given:  # a distribution, or a module's list of choices
                return self.value(given)
            span = checked(RangeSection, given)
            is_whole = all(isinstance(end, int | None) for end in (span.low, span.high, span.step))
            try:
                if is_whole and is_count(model, name, span.low):
                    return IntDistribution(int(span.low), int(span.high), span.log, int(span.step or 1))
                return FloatDistribution(span.low, span.high, span.log, span.step)
            except (ValueError, ArithmeticError) as error:
                raise MlselError(f"This is no range ({error}). Mend it.") from None


def _is_factory(function: Any, params: dict[str, Any]) -> bool:
    """One that takes no rows counts too, so that a slip in its `params` is reported as that."""
    return can_call(function, **params) or len(inspect.signature(function).parameters) < 3


def _is_import(space: object) -> bool:
    return isinstance(space, str) or (isinstance(space, dict) and list(space) == ["import"])


def _for_step(step: str, branch: Branch) -> Branch:
    return {f"{step}__{name}": values for name, values in branch.items()}


def _product(spaces: list[list[Branch]]) -> list[Branch] | None:
    """Return a branch for each way to take one branch of every space."""
    if not spaces:
        return None
    if math.prod(map(len, spaces)) > MOST_BRANCHES:
        raise MlselError(f"It has more than {MOST_BRANCHES:,} branches. Give the space as a function.")
    return [functools.reduce(operator.or_, parts) for parts in itertools.product(*spaces)]
