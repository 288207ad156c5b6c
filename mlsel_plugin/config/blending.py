"""Settle whether a study blends its candidates, and refuse a blend that cannot be made."""

from typing import Any

from mlsel_plugin.config.models import has_preset
from mlsel_plugin.config.recipes import tags_of
from mlsel_plugin.config.settings import Settings
from mlsel_plugin.errors import MlselError
from mlsel_plugin.record.summary import Setup
from mlsel_plugin.search.plan.jobs import BLEND
from mlsel_plugin.search.plan.plan import Plan


def with_blend(settings: Settings, begun: Setup | None) -> Settings:
    """Return the settings with `blend` true or false. A resumed study keeps what it began with."""
    if settings.blend is not None:
        return settings
    selects_by_test = getattr(settings.protocol, "select", None) == "outer"
    blends = begun.settings["blend"] if begun else has_preset(settings) and not selects_by_test
    return settings.model_copy(update={"blend": blends})


def check_blend(plan: Plan, examples: dict[str, list[Any]]) -> None:
    """Refuse a blend that the protocol or a candidate rules out."""
    if not plan.blend:
        return
    if plan.selects_by_test:
        raise MlselError(
            'blend: With select="outer" the test rows choose one candidate. Remove one of the two.'
        )
    if BLEND in plan.recipes:
        raise MlselError(f'candidates: "{BLEND}" is the name of the blend itself. Rename that candidate.')
    for name, models in examples.items():
        tags = tags_of(models[0]) if models else None
        if tags and tags.input_tags.pairwise:
            raise MlselError(
                f'blend: "{name}" takes a precomputed kernel, whose columns are its own training rows. '
                "Remove it, or set blend to false."
            )
