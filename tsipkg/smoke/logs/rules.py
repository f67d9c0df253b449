"""The lines that matter, and what each adds to a run.

A rule's keyword, which holds no digit, is found by plain search: that makes a long log quick. Its
pattern is then matched from the keyword on, so that no rule needs to know what a journal, a
container or a CI job has put before it.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from tsipkg.smoke.logs.draft import Draft, Phase
from tsipkg.smoke.logs.run import Buffer, Op, Speed

Match = re.Match[str]
Action = Callable[[Draft, Match], None]

_WHOLE = r"(\d{1,15})"
_NUMBER = r"(\d{1,15}(?:[.,]\d{1,9})?)"
_SIZE = rf"{_NUMBER} ?([KMG]i?B|B)"
_MIB = {"B": 2**-20, "K": 2**-10, "M": 1, "G": 2**10}
_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}
_DURATION = re.compile(rf"{_NUMBER}(h|ms|m|s|µs|ns)")
_PREFIX = re.compile(
    r"(?:[^\[]{1,80}+\[\d+\]: )?"  # journalctl and syslog
    r"(?:\d{4}-\d\d-\d\dT[\d:.]+Z )?"  # GitHub Actions and `docker logs -t`
    r"(?:\d+\.\d\d\.\d{3}\.\d{3} [DIWE] )?"  # llama.cpp
)
_OP_ROW = re.compile(
    rf"{_PREFIX.pattern}\s*+(->\s*+)?([A-Z]\w*+)\s++(?:([A-Z]\w*+)\s++)?{_WHOLE}\s++"
    rf"(?:{_WHOLE}\s++)?{_NUMBER}\s++[\d.,]++\s*"
)


@dataclass(frozen=True)
class Rule:
    keyword: bytes
    pattern: re.Pattern[str]
    action: Action
    proof: bool
    """Whether only a model's log has such a line. Any program may say `error:`."""


RULES: list[Rule] = []


def rule(keyword: str, rest: str = "", proof: bool = True) -> Callable[[Action], Action]:
    def add(action: Action) -> Action:
        RULES.append(Rule(keyword.encode(), re.compile(re.escape(keyword) + rest), action, proof))
        return action

    return add


def unprefixed(line: str) -> str:
    prefix = _PREFIX.match(line)
    return line[prefix.end() if prefix else 0 :].strip()


def _lead(match: Match) -> str:
    """What the program itself wrote before the keyword."""
    return unprefixed(match.string[: match.start()])


def _number(text: str) -> float:
    return float(text.replace(",", "."))


def _mib(number: str, unit: str) -> float:
    return round(_number(number) * _MIB[unit[0]], 2)


def _seconds(text: str) -> float:
    return round(sum(_number(n) * _SECONDS[unit] for n, unit in _DURATION.findall(text)), 6)


# Where runs begin and end


@rule("=== ", r"(?!GGML Perf)(.{1,200}?) ===$", proof=False)
def _label(draft: Draft, match: Match) -> None:
    if not _lead(match):
        draft.enter(Phase.LABEL)
        draft.run.label = match[1]


@rule(" -m ", r"""['"]?([^'"]{1,500}?\.gguf)""")
@rule(" --model ", r"""['"]?([^'"]{1,500}?\.gguf)""")
def _command(draft: Draft, match: Match) -> None:
    if _lead(match).startswith(("+", "$")):
        draft.enter(Phase.COMMAND)
        if re.search(r"\btsirt'? run ", match.string):
            draft.run.program = "tsirt"
        draft.run.model_file = match[1]
        if device := re.search(r" (?:--device|-dev) (\S+)", match.string):
            draft.run.asked_device = device[1]


@rule("Model Name ", r"(\S+\.gguf)")
def _script_banner(draft: Draft, match: Match) -> None:
    draft.enter(Phase.BANNER)
    draft.run.model_file = match[1]


@rule("build: ", r"\d+ \(\w+\) with ")
def _banner(draft: Draft, match: Match) -> None:
    draft.before(Phase.START)


@rule("Welcome to KoboldCpp")
def _kobold_banner(draft: Draft, match: Match) -> None:
    draft.enter(Phase.BANNER)
    draft.run.program = "KoboldCpp"


@rule('msg="Listening on ', r"\S+ \(version ")
def _ollama_banner(draft: Draft, match: Match) -> None:
    draft.enter(Phase.BANNER)
    draft.run.program = "Ollama"


@rule('msg="starting ', r'(?:runner|llama server)" cmd=".*?--model (.+?)(?: --|")')
def _ollama_runner(draft: Draft, match: Match) -> None:
    draft.enter(Phase.START)
    draft.run.program = "Ollama"
    draft.run.model_file = match[1]


@rule("tsirt: ", r"the Tsavorite device")
def _simulator(draft: Draft, match: Match) -> None:
    draft.before(Phase.LOAD)
    draft.run.program = "tsirt"


@rule(": llama backend init")
def _start(draft: Draft, match: Match) -> None:
    draft.enter(Phase.START)


@rule("vocab only - skipping tensors")
def _vocabulary_only(draft: Draft, match: Match) -> None:
    draft.rewind(Phase.BANNER)


@rule("getting device memory data for initial parameters")
def _rehearsal(draft: Draft, match: Match) -> None:
    """llama.cpp loads the model without its weights, perhaps often, to see what fits."""
    draft.before(Phase.LOAD)
    draft.rehearsing = True


@rule("fitting params to free memory took")
def _rehearsal_over(draft: Draft, match: Match) -> None:
    draft.rewind(Phase.START)


@rule("EXIT_CODE=", r"(\d{1,3})$", proof=False)
def _exit(draft: Draft, match: Match) -> None:
    if not _lead(match).endswith("echo"):
        draft.run.exit_status = int(match[1])
        draft.reach(Phase.EXIT)


@rule("real", r"\s+(\d+m[\d.,]+s)$", proof=False)
def _real_time(draft: Draft, match: Match) -> None:
    draft.run.seconds = _seconds(match[1])


# The model


@rule("loaded meta data with ", r".{1,80}? tensors from (.+?)(?: \(version|$)")
def _load(draft: Draft, match: Match) -> None:
    draft.enter(Phase.LOAD)
    draft.run.buffers = []  # Any so far were Ollama's estimates, or a rehearsal's.
    draft.run.model_file = match[1]


@rule("general.", r"(base_model\.0\.)?name\s+(?:str\s+)?= (?!n/a)(.*\S)")
def _name(draft: Draft, match: Match) -> None:
    if not (match[1] and draft.run.model_name):
        draft.run.model_name = match[2]


@rule(": arch ", r"\s*= (\S+)")
def _architecture(draft: Draft, match: Match) -> None:
    draft.run.architecture = match[1]


@rule(": file type ", r"\s*= (.*\S)")
@rule(": model ftype ", r"\s*= (.*\S)")
def _file_type(draft: Draft, match: Match) -> None:
    draft.run.file_type = match[1]


@rule(" architecture=", r'(\S+) file_type=(\S+) name=(?:"([^"]*)"|(\S+))')
def _ollama_model(draft: Draft, match: Match) -> None:
    run = draft.run
    run.architecture, run.file_type = match[1], match[2]
    run.model_name = match[3] or match[4] or run.model_name


@rule(": n_ctx ", rf"\s*= {_WHOLE}")
def _context(draft: Draft, match: Match) -> None:
    draft.run.context = int(match[1])


# Devices and memory


@rule(": using device ", r"(.+?)(?: \((?:unknown id|[\da-f:.]+)\))?(?: - \d+ MiB free|$)")
@rule("Vulkan", r"\d{1,2}: (.+?) \| uma")
@rule("ggml_vulkan: ", r"\d{1,2} = (.+?) \| uma")
@rule("Device ", r"\d{1,2}: (.+?), compute capability")
def _device(draft: Draft, match: Match) -> None:
    draft.before(Phase.CONTEXT)
    draft.add_device(match[1])


@rule("TSI deploy ", r"yaml=.*? (txe_count=.*)")
def _deployment(draft: Draft, match: Match) -> None:
    # It goes to stdout, so in a journal it arrives late, when the runner's buffer is flushed.
    if draft.run.program != "Ollama" and (draft.run.settings or draft.phase >= Phase.TIMINGS):
        draft.next_run()
    draft.run.settings = dict(pair.split("=", 1) for pair in match[1].split() if "=" in pair)
    draft.add_device("Tsavorite")


@rule("offloaded ", rf"{_WHOLE}/{_WHOLE} layers to GPU")
def _layers(draft: Draft, match: Match) -> None:
    draft.run.layers_offloaded, draft.run.layers = int(match[1]), int(match[2])


@rule(" buffer size", rf"\s*=\s*{_SIZE}")
def _buffer(draft: Draft, match: Match) -> None:
    name = match.string[: match.start()].rpartition(": ")[2].strip()
    device, _, kind = name.rpartition(" ")
    if kind not in ("model", "KV", "RS", "LoRA", "compute", "output"):
        device, kind = name, "model"
    _add_buffer(draft, Buffer(device.strip() or "CPU", kind, _mib(match[1], match[2])))


@rule('msg="model weights" ', rf'(?:device|buffer)=(\S+) size="{_SIZE}')
@rule('msg="kv cache" ', rf'device=(\S+) size="{_SIZE}')
@rule('msg="compute graph" ', rf'(?:device|backend)=(\S+) (?:buffer_type=\S+ )?size="{_SIZE}')
def _ollama_buffer(draft: Draft, match: Match) -> None:
    kind = {"m": "model", "k": "KV", "c": "compute"}[match[0][len('msg="')]]
    _add_buffer(draft, Buffer(match[1], kind, _mib(match[2], match[3])))


def _add_buffer(draft: Draft, new: Buffer) -> None:
    """Weights and caches come in parts that add up. The others are reserved again, in place."""
    buffers = draft.run.buffers
    if new.kind in ("compute", "output"):
        recent = (old for old in buffers[-32:] if (old.device, old.kind) != (new.device, new.kind))
        buffers[-32:] = recent
    buffers.append(new)


@rule("Total device: ", rf"{_SIZE}, total host: {_SIZE}")
def _vulkan_total(draft: Draft, match: Match) -> None:
    peak = draft.run.vulkan_peak_mib
    peak["device"] = max(peak.get("device", 0.0), _mib(match[1], match[2]))
    peak["host"] = max(peak.get("host", 0.0), _mib(match[3], match[4]))


@rule("graph splits", rf"\s*= {_WHOLE}(?: \(with bs=\d+\), {_WHOLE} \(with bs=1\))?")
def _splits(draft: Draft, match: Match) -> None:
    draft.run.graph_splits = int(match[1])
    draft.run.graph_splits_single = int(match[2]) if match[2] else None
    draft.reach(Phase.CONTEXT)


# Speed


@rule(" load time", rf"\s*=\s*{_NUMBER} ms")
def _load_time(draft: Draft, match: Match) -> None:
    draft.enter(Phase.TIMINGS)
    draft.run.load_seconds = round(_number(match[1]) / 1000, 6)


@rule("llama runner started in ", rf"{_NUMBER} seconds")
def _ollama_load_time(draft: Draft, match: Match) -> None:
    draft.run.load_seconds = _number(match[1])


@rule(
    "eval time", rf"\s*=\s*{_NUMBER} ms /\s*{_WHOLE} (?:tokens|runs)(?:.*?, *{_NUMBER} tokens p)?"
)
def _evaluation(draft: Draft, match: Match) -> None:
    run, seconds = draft.run, _number(match[1]) / 1000
    if match.string[: match.start()].rstrip().endswith("prompt"):
        run.prompt = _added(run.prompt, int(match[2]), seconds, match[3])
    else:
        run.generation = _added(run.generation, int(match[2]), seconds, match[3])
    draft.reach(Phase.TIMINGS)
    draft.succeed()


def _added(before: Speed | None, tokens: int, seconds: float, rate: str | None) -> Speed | None:
    """A server prints timings for each request; they are summed."""
    if not seconds:
        return before
    if before:
        tokens, seconds, rate = tokens + before.tokens, seconds + before.seconds, None
    return Speed(tokens, round(seconds, 6), _number(rate) if rate else round(tokens / seconds, 2))


@rule(
    "CtxLimit:",
    rf" ?{_WHOLE}/\d+, Amt: ?{_WHOLE}/.*?Process: ?{_NUMBER}s \((?:[^()=]*= )?{_NUMBER}T/s\), "
    rf"Generate: ?{_NUMBER}s \((?:[^()=]*= )?{_NUMBER}T/s\), Total: ?{_NUMBER}s",
)
def _kobold_speeds(draft: Draft, match: Match) -> None:
    run, generated = draft.run, int(match[2])
    run.prompt = _added(run.prompt, int(match[1]) - generated, _number(match[3]), match[4])
    run.generation = _added(run.generation, generated, _number(match[5]), match[6])
    run.seconds = (run.seconds or 0) + _number(match[7])
    draft.run.program = "KoboldCpp"
    draft.reach(Phase.TIMINGS)
    draft.succeed()


@rule(
    "[GIN] ", r'[^|]*\| *(\d{3}) *\| *(\S+) *\|[^|]*\| *POST +"(/\S*(?:generate|chat|completions))"'
)
def _ollama_request(draft: Draft, match: Match) -> None:
    draft.run.program = "Ollama"
    if match[1] == "200":
        draft.run.seconds = round((draft.run.seconds or 0) + _seconds(match[2]), 6)
        draft.succeed()
    elif match[1].startswith("5"):
        draft.fail(f"POST {match[3]} was answered with HTTP {match[1]}", fatal=False)
    else:
        draft.warn(f"POST {match[3]} was answered with HTTP {match[1]}")


# The per-op table


@rule("Total us", r"\s+Avg us")
def _op_heading(draft: Draft, match: Match) -> None:
    # A server prints its running totals again after each request.
    draft.run.ops = []
    draft.in_op_table = True


def read_op(draft: Draft, line: str) -> bool:
    """Whether a line under the table's heading belongs to it. The first that does not ends it."""
    if row := _OP_ROW.fullmatch(line):
        part, name, target, runs, kernels, total = row.groups()
        # A row with an arrow is a part of the row above, such as SILU under UNARY.
        if not part:
            op = Op(name, target, int(runs), int(kernels) if kernels else None, _number(total))
            draft.run.ops.append(op)
    draft.in_op_table = row is not None
    return draft.in_op_table
