import pytest

from tests.install.boards import Board


@pytest.fixture
def boards(tmp_path):
    made = []

    def board(*arguments, **options):
        made.append(Board(tmp_path / f"board{len(made)}", *arguments, **options))
        return made[-1]

    yield board
    for each in made:
        each.switch_off()


@pytest.fixture
def board(boards):
    return boards()


@pytest.fixture(params=["dash", "busybox"])
def any_board(request, boards):
    """One with dash and this machine's tools; one with BusyBox and nothing else."""
    return boards(request.param)
