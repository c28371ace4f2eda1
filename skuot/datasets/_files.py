"""Published data files, pinned by commit and checksum."""

import os
from pathlib import Path
from typing import NamedTuple

from sklearn.datasets import fetch_file, get_data_home


class RemoteFile(NamedTuple):
    """A file in a public GitHub repository, and its folder in the local cache."""

    folder: str
    repository: str
    commit: str
    path: str
    sha256: str

    def fetch(self, data_home: str | os.PathLike[str] | None) -> Path:
        """The local copy, downloaded if it is missing."""
        home = data_home or os.environ.get("SKUOT_DATA")
        folder = Path(home or Path(get_data_home(), "skuot"), self.folder).expanduser()
        folder.mkdir(parents=True, exist_ok=True)
        host = "https://raw.githubusercontent.com"
        url = f"{host}/{self.repository}/{self.commit}/{self.path}"
        return fetch_file(url, folder, Path(self.path).name, self.sha256)
