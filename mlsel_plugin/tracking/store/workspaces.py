"""Keep a study in the MLflow workspace where it began. MLflow is imported on first use."""

from contextlib import AbstractContextManager, nullcontext


def active_workspace() -> str:
    """Return the MLflow workspace that requests go to, or "" if there is none. Older MLflow has none."""
    try:
        from mlflow.utils.workspace_context import get_request_workspace
    except ImportError:
        return ""
    return get_request_workspace() or ""


def in_workspace(name: str | None) -> AbstractContextManager[object]:
    """Send requests to this MLflow workspace while inside. With None, stay in the active one."""
    if name is None or name == active_workspace():
        return nullcontext()
    from mlflow.utils.workspace_context import WorkspaceContext

    return WorkspaceContext(name or None)
