#!/usr/bin/env python3
"""Runs every architecture of transformers, small and with random weights, with "attnjit" and with "eager".

It needs the Python package. It fails if a model differs or ends in an obscure error.
"""

from __future__ import annotations

import argparse
import collections
import json
import signal
import time
import traceback
import warnings
from pathlib import Path
from typing import Any, NoReturn

import attnjit.torch
import attnjit.transformers
import huggingface_hub.constants
import torch
import transformers
from calls import Call, guesses
from small_models import build, class_of, small_configs

TOLERANCE = 2e-3
# The verdicts go from the worst to the best. A model gets the worst of its calls' verdicts.
VERDICTS = {
    "wrong": "differs from eager attention",
    "obscure": "ends in an error that is not attnjit's refusal",
    "slow": "ran out of time",
    "refused": "is refused, with the remedy",
    "default": "differs from eager attention, but just as transformers' default attention does",
    "same": "gives eager's answer through attnjit",
    "unused": "gives eager's answer, but has no attention that calls attnjit",
    "unbuilt": "could not be built small and run with eager attention",
}
FAILURES = ("wrong", "obscure")
Outcome = tuple[str, str]


class OutOfTime(BaseException):
    """Stops a model that takes too long. It is no Exception, so that handlers of the model's errors miss it."""


def describe(error: Exception) -> str:
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}: {' '.join(str(error).split())[:240]}"


def blame(error: Exception) -> Outcome:
    named = isinstance(error, attnjit.UsageError) and "attnjit" in str(error) and "attn_implementation" in str(error)
    return "refused" if named else "obscure", describe(error)


def eager_answers(kind: str, device: str) -> tuple[Any, dict[str, tuple[Call, list[torch.Tensor]]]]:
    """Returns the small configuration with which the most uses work, and for each use a call and its results."""
    best: tuple[Any, dict[str, tuple[Call, list[torch.Tensor]]]] = None, {}
    errors: list[Exception] = []
    tried = []
    for make_config in small_configs(kind):
        try:
            if (settings := (config := make_config()).to_dict()) in tried:
                continue
            tried.append(settings)
            model = build(class_of(kind), config, "eager", device)
        except Exception as error:
            errors.append(error)
            continue
        answers, uses = {}, guesses(model)
        for use, calls in uses.items():
            for call in calls:
                try:
                    results = call.results(model)
                except Exception as error:
                    errors.append(error)
                    continue
                if results and not any(each.isnan().any() for each in results):
                    answers[use] = call, results
                    break
        if len(answers) > len(best[1]):
            best = config, answers
        if answers.keys() & {"plain", "padded"}:
            break
    if not best[1]:
        raise errors[0] if errors else LookupError("its inputs could not be guessed")
    return best


def compare(model: Any, call: Call, wanted: list[torch.Tensor]) -> Outcome:
    before = attnjit.torch.counters()["forward"]
    try:
        results = call.results(model)
    except Exception as error:
        return blame(error)
    if [each.shape for each in results] != [each.shape for each in wanted]:
        return "wrong", "the shapes differ"
    for ours, theirs in zip(results, wanted, strict=True):
        # Logits that are ruled out hold infinity or the lowest float.
        ordinary = theirs.abs() < 1e30
        distance, size = (ours - theirs)[ordinary].double().norm(), theirs[ordinary].double().norm()
        if not distance <= TOLERANCE * size:
            return "wrong", f"off by {distance / size:.2g} in a result of shape {list(ours.shape)}"
    return "same" if attnjit.torch.counters()["forward"] > before else "unused", ""


def judge(kind: str, device: str) -> dict[str, Outcome]:
    """Returns the outcome of each use of an architecture."""
    try:
        config, answers = eager_answers(kind, device)
    except Exception as error:
        return {"build": ("unbuilt", describe(error))}
    try:
        model = build(class_of(kind), config, "attnjit", device)
    except Exception as error:
        return {"build": blame(error)}
    outcomes = {use: compare(model, call, wanted) for use, (call, wanted) in answers.items()}
    for use, (verdict, note) in outcomes.items():
        if verdict == "wrong" and agrees_with_default(model, config, answers[use][0], device):
            outcomes[use] = "default", note
    return outcomes


def agrees_with_default(model: Any, config: Any, call: Call, device: str) -> bool:
    try:
        wanted = call.results(build(type(model), config, None, device))
    except Exception:
        return False
    return compare(model, call, wanted)[0] == "same"


def verdict_of(outcomes: dict[str, Outcome]) -> str:
    return min((verdict for verdict, _ in outcomes.values()), key=list(VERDICTS).index)


def give_up(*_: object) -> NoReturn:
    raise OutOfTime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", help="model types, such as llama; by default all that have no result yet")
    parser.add_argument("--results", type=Path, default=Path("build/sweep.json"), help="keeps results between runs")
    parser.add_argument("--again", nargs="+", default=[], choices=VERDICTS, help="also rerun those with these verdicts")
    parser.add_argument("--device", default="cpu", help="cuda, or cpu for the simulator")
    parser.add_argument("--seconds", type=int, default=60, help="the processor time that one architecture may take")
    arguments = parser.parse_args()

    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    huggingface_hub.constants.HF_HUB_OFFLINE = True  # A few default configurations would fetch another from the hub.
    attnjit.simulate("sm_80")
    signal.signal(signal.SIGPROF, give_up)
    results = json.loads(arguments.results.read_text()) if arguments.results.exists() else {}
    kinds = sorted(transformers.CONFIG_MAPPING.keys())
    due = [kind for kind in kinds if kind not in results or verdict_of(results[kind]) in arguments.again]
    if unknown := set(arguments.kinds) - set(kinds):
        parser.error(f"this version of transformers has no {', '.join(sorted(unknown))}")
    arguments.results.parent.mkdir(parents=True, exist_ok=True)
    for kind in arguments.kinds or due:
        if class_of(kind) is None:
            continue
        start = time.process_time()
        signal.setitimer(signal.ITIMER_PROF, arguments.seconds)
        try:
            results[kind] = judge(kind, arguments.device)
        except OutOfTime:
            results[kind] = {"all": ("slow", "")}
        signal.setitimer(signal.ITIMER_PROF, 0)
        notes = "".join(f"\n    {use}: {note}" for use, (_, note) in results[kind].items() if note)
        print(f"{kind}: {verdict_of(results[kind])} ({time.process_time() - start:.1f} s){notes}", flush=True)
        arguments.results.write_text(json.dumps(results, indent=1))

    counts = collections.Counter(verdict_of(outcomes) for outcomes in results.values())
    print(f"\nOf {len(results)} architectures in transformers {transformers.__version__}:")
    for verdict, meaning in VERDICTS.items():
        print(f"{counts[verdict]:5} {verdict:8} {meaning}")
    raise SystemExit(any(counts[verdict] for verdict in FAILURES))


if __name__ == "__main__":
    main()
