"""Find the journals that studies left behind, and send what they hold."""

from collections.abc import Callable

from mlsel_plugin.errors import MlselError
from mlsel_plugin.tracking.journal import Journal
from mlsel_plugin.tracking.layout.place import in_workspace

Note = Callable[[str], None]


def find_journal(run_id: str, tracking_uri: str | None) -> Journal | None:
    """Return the journal of a study that can be resumed, or None if the study is complete."""
    journals = list(Journal.all())
    found = [each for each in journals if len(run_id) >= 6 and (each.run_id or "").startswith(run_id)]
    if len(found) != 1:
        from mlsel_plugin.tracking.reading import Store, deleted_message, is_deleted
        from mlsel_plugin.tracking.upload.opening import place_of

        run = Store(tracking_uri).study_run(run_id)
        if is_deleted(run):
            raise MlselError(deleted_message(run.info.run_id))
        found = [each for each in journals if each.token == run.data.tags.get("mlsel.journal")]
        if not found:
            if run.info.status == "FINISHED" or "mlsel.error" in run.data.tags:
                return None
            raise MlselError(
                f"The study {run_id} is {run.info.status}, and its journal is not here. If it is not still "
                "running, resume it on the machine that started it, as the same user and with the same "
                "MLSEL_HOME."
            )
        with found[0].held():  # it was killed between making its run and noting that
            found[0].note(place=place_of(run))
    if found[0].is_held():
        raise MlselError(f"The study {found[0].run_id} is still running. Wait for it, or stop it first.")
    return found[0]


def sync(journal: Journal, tracking_uri: str | None, note: Note, progress: Callable[[int], None]) -> str:
    """Upload what the journal holds, and return the store's URI."""
    from mlsel_plugin.api.runner.tracked import reconnect
    from mlsel_plugin.tracking.reading import Store, refuse_deleted
    from mlsel_plugin.tracking.store.connection import explained, quiet_mlflow
    from mlsel_plugin.tracking.store.failures import patience, retry
    from mlsel_plugin.tracking.upload.opening import place_of
    from mlsel_plugin.tracking.upload.publishing import publish
    from mlsel_plugin.tracking.upload.uploader import Uploader

    with quiet_mlflow(), journal.held(), in_workspace(journal.facts.workspace):
        client = reconnect(journal, tracking_uri)
        uri = str(client.tracking_uri)
        if journal.run_id is None:
            own = [run for run in Store(uri).studies() if run.data.tags.get("mlsel.journal") == journal.token]
            if not own:  # it was killed before it had a run
                journal.discard()
                return uri
            journal.note(place=place_of(own[0]))
        uploader = Uploader(client, journal, note, is_new=False)
        with explained(uri):
            retry(lambda: refuse_deleted(client, uploader.place), 2)
            if journal.facts.ending:
                publish(uploader, progress)
            else:
                uploader.drain(patience(), progress)
                retry(uploader.mark_killed, patience())
    return uri
