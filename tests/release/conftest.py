import shutil

import pytest

from tests.projects import ROOT, checkout, git


@pytest.fixture
def repository(tmp_path):
    """This project's files as they are now, committed."""
    copy = tmp_path / "repository"
    for name in git(ROOT, "ls-files", "-co", "--exclude-standard").splitlines():
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    return checkout(copy, {})
