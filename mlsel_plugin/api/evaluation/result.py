"""The result of `mlsel.evaluate`."""

import html
from typing import Any

from pydantic import computed_field

from mlsel_plugin.api.evaluation.answer import Answer
from mlsel_plugin.api.evaluation.page import render
from mlsel_plugin.api.evaluation.wording import as_text


class Evaluation(Answer):
    """The answer, and the run that holds it. `log_error` says why, if MLflow does not have all of it."""

    run_id: str | None
    url: str | None
    log_error: str | None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def promoted(self) -> bool:
        """Whether an alias was moved."""
        return self.promotion is not None and self.promotion.promoted

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain values, as `--json` prints it."""
        return self.model_dump(mode="json")

    def __repr__(self) -> str:
        return as_text(self) + (f"\n\nRun {self.run_id}" if self.run_id else "")

    def __str__(self) -> str:
        return repr(self)

    def _repr_html_(self) -> str:
        page = html.escape(render(self))
        return f'<iframe sandbox srcdoc="{page}" style="width: 100%; height: 600px; border: 0"></iframe>'
