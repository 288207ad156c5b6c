"""Keep the page of a running study true: its views, its progress, and the command that resumes it."""

import time
from collections.abc import Callable
from dataclasses import replace

from mlflow import MlflowClient

from mlsel_plugin.errors import log_failure
from mlsel_plugin.tracking.layout import description
from mlsel_plugin.tracking.layout.links import LinkResolver, Links
from mlsel_plugin.tracking.layout.markdown import DESCRIPTION
from mlsel_plugin.tracking.layout.place import is_hosted
from mlsel_plugin.tracking.layout.runs import STUDY_KEY, make_run
from mlsel_plugin.tracking.layout.views import views_of
from mlsel_plugin.tracking.saved_views import save_views
from mlsel_plugin.tracking.store.failures import is_outage
from mlsel_plugin.tracking.upload.writers import fill

REFRESH_SECONDS = 10


def with_views(client: MlflowClient, links: Links, name: str) -> Links:
    """Save a study's views, and return links that use them. If that cannot be done, the links stay plain."""
    if is_hosted(str(client.tracking_uri)):
        return links
    try:
        save_views(client, views_of(links, name))
    except Exception as error:
        if is_outage(error):
            raise
        log_failure("The views could not be saved.", error)
        return links
    return replace(links, has_views=True)


class LivePage:
    """Writes a running study's progress on its page. `left` returns the number of fits still to be made."""

    def __init__(self, client: MlflowClient, links: Links, left: Callable[[], int], to_resume: str) -> None:
        self.client, self.links, self.left, self.to_resume = client, links, left, to_resume
        self.resolve = LinkResolver(str(client.tracking_uri), links.place.id_of)
        self.total, self.written = left(), time.monotonic()

    def tags(self) -> dict[str, str]:
        """Return the tags that show the present progress."""
        done = min(self.total, max(0, self.total - self.left()))
        tags = description.running(self.links, done, self.total, self.to_resume)
        return tags | {DESCRIPTION: self.resolve(tags[DESCRIPTION])}

    def write(self) -> None:
        """Write the progress now."""
        self.written = time.monotonic()
        fill(self.client, self.links.place.study, make_run(STUDY_KEY, "", "RUNNING", (0, None), self.tags()))

    def refresh(self) -> None:
        """Write the progress if it is due."""
        if time.monotonic() - self.written >= REFRESH_SECONDS:
            self.write()
