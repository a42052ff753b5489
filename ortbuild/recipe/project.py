"""The project's own recipe, which is the default."""

from pathlib import Path

PROJECT_RECIPE = "ortbuild.toml"


def project_recipe() -> Path | None:
    """The one in the current folder, or else above it in the same repository.

    Outside a repository, the folders above may be anyone's.
    """
    folders = [Path.cwd(), *Path.cwd().parents]
    top = next((depth for depth, folder in enumerate(folders) if (folder / ".git").exists()), 0)
    for folder in folders[: top + 1]:
        if found := [path for path in folder.iterdir() if path.name.lower() == PROJECT_RECIPE]:
            return max(found)
    return None
