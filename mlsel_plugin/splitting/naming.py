"""Name a split by the group that it holds out."""

from mlsel_plugin.data.dataset import Dataset
from mlsel_plugin.splitting.splits import Split


def held_group(data: Dataset, split: Split) -> str | None:
    """Return the label of the group that the split holds out, if it holds out just one."""
    if data.groups is None or data.group_labels is None or not len(split.held):
        return None
    groups = data.groups[split.held]
    return str(data.group_labels[groups[0]]) if (groups == groups[0]).all() else None
