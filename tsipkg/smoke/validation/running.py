"""Carrying out the runs: one at a time on a host, and all hosts at once."""

import dataclasses
import functools
import posixpath
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from tsipkg import process, progress
from tsipkg.digests import Digests, key
from tsipkg.errors import TsipkgError
from tsipkg.shipped_data import PACKAGE, code_key
from tsipkg.smoke.generation import CPU, Request, Steps, generate
from tsipkg.smoke.logs import read_run, without_alignment_warnings
from tsipkg.smoke.places import Place, shards
from tsipkg.smoke.ssh import Remote
from tsipkg.smoke.unpacking import open_place
from tsipkg.smoke.validation import ollama
from tsipkg.smoke.validation.attempts import Attempt, Stored, recall, store
from tsipkg.smoke.validation.foreign import is_foreign
from tsipkg.smoke.validation.matrix import Matrix
from tsipkg.smoke.validation.plan import OLLAMA, Case, Subject

_SEARCH_PATH = "LD_LIBRARY_PATH"


def request_for(case: Case, matrix: Matrix) -> Request:
    return Request(
        Path(case.board_file or case.served_name or case.model.file or ""),
        case.device,
        case.whole_prompt,
        matrix.tokens,
        matrix.seconds,
        matrix.output_kib << 10,
        case.model.stated.arguments,
    )


@dataclass
class Runner:
    matrix: Matrix
    folder: Path
    digests: Digests
    done: dict[Case, Stored] = field(default_factory=dict)
    complete: bool = True
    """False once a board has gone away, so that the next validation resumes this one."""

    def run(self, cases: Sequence[Case]) -> None:
        lanes: dict[str | None, dict[Subject, list[Case]]] = {}
        served: dict[Subject, list[Case]] = {}
        for case in cases:
            lane = served if case.subject.url else lanes.setdefault(case.subject.host, {})
            lane.setdefault(case.subject, []).append(case)
        with progress.activity("Validating") as activity:

            def run_lane(lane: dict[Subject, list[Case]]) -> None:
                for subject, own in lane.items():
                    self._run_subject(
                        subject,
                        own,
                        lambda c: activity.advance(len(self.done), len(cases), c.title),
                    )

            process.concurrently(run_lane, list(lanes.values()))
            # Only in the main thread does Ctrl-C end the wait for a server that is not our child.
            run_lane(served)
            reused = sum(stored.reused for stored in self.done.values())
            activity.outcome = f"{len(cases) - reused} run, {reused} reused"

    def _run_subject(
        self, subject: Subject, cases: list[Case], announce: Callable[[Case], None]
    ) -> None:
        with ExitStack() as stack:

            @functools.cache
            def place() -> Place:
                return stack.enter_context(_opened(subject))

            last_use = {case.model.file: case for case in cases}
            lost: TsipkgError | None = None
            for case in cases:
                announce(case)
                if lost:
                    self.done[case] = self._not_run(case, lost)
                    continue
                try:
                    self.done[case] = self._run_case(case, place)
                    file = case.model.file
                    if file and last_use[file] is case and place.cache_info().currsize:
                        place().drop(file)
                except TsipkgError as error:
                    self.done.setdefault(case, self._not_run(case, error))
                    if subject.host and not _answers(subject.host):
                        lost, self.complete = error, False

    def _run_case(self, case: Case, place: Callable[[], Place]) -> Stored:
        identity = self._identity(case)
        folder = self.folder / self._key(case, identity)
        if stored := recall(folder):
            return stored
        attempt, log, steps = self._attempt(case, place)
        lasting = bool(identity) and case.device == CPU and not attempt.faults
        return store(folder, replace(attempt, lasting=lasting), _framed(case, attempt, log), steps)

    def _not_run(self, case: Case, error: TsipkgError) -> Stored:
        attempt = Attempt(faults=(f"could not be run: {' '.join(str(error).split())}",))
        return store(self.folder / key(case.title, case.prompt), attempt, f"{error}\n")

    def _identity(self, case: Case) -> str:
        """What changes when the model does. Empty where that, or the server, cannot be known."""
        if case.subject.url or case.served_name:
            return ""
        if case.board_file:
            parts = shlex.join(map(str, shards(Path(case.board_file))))
            asked = Remote(str(case.subject.host)).shell(
                f"stat -L -c '%s %i %Y %Z' {parts}", check=False
            )
            return "" if asked.returncode else asked.stdout.decode(errors="replace")
        assert case.model.file
        return " ".join(self.digests.of(part) for part in shards(case.model.file))

    def _key(self, case: Case, identity: str) -> str:
        subject, request = case.subject, request_for(case, self.matrix)
        source = subject.packaged.sha256 if subject.packaged else subject.url
        how = (subject.program, subject.host, subject.environment, subject.site)
        return key(self._code, source, how, request, identity)

    @functools.cached_property
    def _code(self) -> str:
        return code_key(self.digests, PACKAGE / "smoke")

    def _attempt(self, case: Case, place: Callable[[], Place]) -> tuple[Attempt, str, Steps | None]:
        subject, request = case.subject, request_for(case, self.matrix)
        if subject.engine == OLLAMA:
            parts = [] if case.served_name else shards(request.model)
            model = ollama.Served(case.served_name, {p: self.digests.of(p) for p in parts})
            if subject.url:
                return *ollama.ask_running(subject.url, model, request), None
            return *ollama.ask_shipped(place(), subject.program, model, request), None
        if case.board_file:
            place().assume(request.model, case.board_file)
        made = generate(place(), subject.program, request)
        if made.log.non_finite:
            # The prompt, or the model's own words, may speak of NaN.
            rest = made.outcome.stdout.replace(request.prompt + made.text, "", 1)
            made = dataclasses.replace(made, log=read_run(rest, made.outcome.stderr))
        attempt = Attempt(
            text=without_alignment_warnings(made.text),
            seconds=round(made.outcome.seconds, 3),
            status=made.outcome.status,
            faults=tuple(made.faults()),
            run=made.log,
        )
        return attempt, f"{made.outcome.stdout}\n{made.outcome.stderr}", made.steps


def _answers(host: str) -> bool:
    try:
        Remote(host).run(["true"])
    except TsipkgError:
        return False
    return True


@contextmanager
def _opened(subject: Subject) -> Iterator[Place]:
    assert subject.packaged
    with open_place(subject.packaged, subject.host, *subject.site) as place:
        folders = [given.get(_SEARCH_PATH) for given in (subject.environment, place.environment)]
        if is_foreign(place.manifest):
            # Its own `ggml.sh` would set this, but would also repoint the board's installed blobs.
            own = place.manifest.library_folders
            folders[:0] = (posixpath.normpath(f"{place.root}/{folder}") for folder in own)
        place.environment |= subject.environment
        if any(folders):
            place.environment[_SEARCH_PATH] = ":".join(filter(None, folders))
        yield place


def _framed(case: Case, attempt: Attempt, log: str) -> str:
    """The raw log, between the lines by which `report` knows a run's name, time and status."""
    ending = "" if attempt.status is None else f"EXIT_CODE={attempt.status}\n"
    minutes, seconds = divmod(attempt.seconds, 60)
    return f"=== {case.title} ===\n{log}\nreal\t{minutes:.0f}m{seconds:.3f}s\n{ending}"
