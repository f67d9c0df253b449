"""Checks that what a bundle generates agrees with tsirt on this machine."""

from tsipkg import progress
from tsipkg.bundle.runtime import LAUNCHER
from tsipkg.errors import TsipkgError
from tsipkg.smoke.divergence import LOGIT_TOLERANCE, judge, logit_deviation
from tsipkg.smoke.generation import CPU, Generation, Request, flags_of, generate
from tsipkg.smoke.model import Model
from tsipkg.smoke.places import Place


def compare_text(reference: Generation, other: Generation | str) -> str:
    text = other if isinstance(other, str) else other.text
    divergence = judge(reference, other)
    if divergence is None:
        return f"{text!r}, as the reference"
    said = f"{text[:200]!r} where the reference has {reference.text!r}; {divergence}"
    if not divergence.near_tie:
        raise TsipkgError(f"it generated {said}")
    return said


def device_doubts(program: str, generation: Generation) -> list[str]:
    device = generation.request.device
    if device == CPU or generation.log.device_worked is not None:
        return []
    progress.warn(f"{program}'s log does not show that {device} did any work")
    return ["the device's work is unverified"]


def generation_check(place: Place, program: str, device: str, model: Model) -> str:
    smoke = place.manifest.smoke
    if program != LAUNCHER and not {"-m", "-p"} <= flags_of(place, program):
        raise TsipkgError(
            f"`{program} --help` does not list llama.cpp's -m and -p",
            "Name the program that generates in `smoke.generator`, or set that to `none`.",
        )
    request = Request(model.path, device, seconds=smoke.generation_seconds, output_limit=1 << 20)
    generation = generate(place, program, request)
    if faults := generation.faults():
        raise TsipkgError(f"{program} " + "; and ".join(faults))
    reference = model.reference(smoke.generation_seconds)
    shown = []
    if program == LAUNCHER:
        if not (generation.steps and reference.steps):
            raise TsipkgError(f"{program} saved no logits{generation.outcome.excerpt()}")
        distance = logit_deviation(reference.steps, generation.steps)
        if distance > LOGIT_TOLERANCE:
            raise TsipkgError(
                f"its logits are {distance:.1e} from the reference's, relative to the largest, "
                f"and the limit is {LOGIT_TOLERANCE:g}"
            )
        shown.append(f"logits within {distance:.0e}")
    shown += device_doubts(program, generation)
    return "; ".join([compare_text(reference, generation), *shown])
