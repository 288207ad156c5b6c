"""Notice edits to the modules beside a study file, so that fits of old and new code are never mixed."""

import hashlib
import sys
from contextlib import suppress
from modulefinder import ModuleFinder
from pathlib import Path

from mlsel_plugin.errors import MlselError


def module_digests(folder: Path) -> dict[str, str]:
    """Return a digest of each module that was imported from `folder`, and of those that they import there."""
    folder = folder.resolve()
    own = {each.name.removesuffix(".py") for each in folder.iterdir()} - {"mlsel_plugin", "__main__"}
    files: set[Path] = set()
    finder = ModuleFinder([str(folder)])  # it also finds imports inside functions that have not run yet
    for name, module in list(sys.modules.items()):
        top, file = name.partition(".")[0], getattr(module, "__dict__", {}).get("__file__")
        if top in own and file and Path(file).parent.resolve().is_relative_to(folder):
            files.add(Path(file))
            with suppress(ImportError, SyntaxError, AttributeError):  # the last is for a namespace package
                finder.import_hook(name)
    files |= {Path(file) for found in finder.modules.values() if (file := vars(found)["__file__"])}
    files = {file.parent.resolve() / file.name for file in files if file.is_file()}
    return {
        file.relative_to(folder).as_posix(): _digest(file)
        for file in sorted(files)
        if file.is_relative_to(folder) and file.relative_to(folder).parts[0] != "mlsel_plugin"
    }


def check_modules(folder: Path, digests: dict[str, str]) -> None:
    """Refuse to go on if one of these modules was edited or removed."""
    changed = [
        name
        for name, digest in digests.items()
        if not (folder / name).is_file() or _digest(folder / name) != digest
    ]
    if changed:
        raise MlselError(
            f"This has changed since the study began: the module {', '.join(changed)}. Put it back, or "
            "start a new study."
        )


def _digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()
