"""Search a task's decisions, log every trial as it happens, and confirm a winner with care."""

import contextlib
import sys
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from tvmkern.compiler import toolset, winners
from tvmkern.compiler.search import records
from tvmkern.compiler.search.cost_model import CostModel
from tvmkern.compiler.search.task import ScheduledTask, Task, UnfitError, WrongResultError
from tvmkern.host import settings, timing
from tvmkern.spec import logs
from tvmkern.spec.logs import Decisions

_BATCH = 4  # trials between updates of the model; one of them is drawn at random
_POOL = 96  # untried candidates of each kind that are ranked for a batch
_FINALISTS = 4
_TRIAL_S, _FINAL_S = 0.06, 0.6
_RULED_OUT = 1.5  # the time that the model is told, so that it avoids the like
_LEAST_GAIN = 1.005  # anything less is within the noise, and the default stays
_CLEAR_GAIN = 1.03  # of a rival, whose lead varies with the taps' delays


@dataclass(frozen=True)
class Outcome:
    """What tuning did for one kernel. The two times come from one interleaved run."""

    kernel: str
    isa: str
    trials: int
    default_s: float
    tuned_s: float
    decisions: Decisions
    log: Path


def _read_to_continue(path: Path) -> list[logs.Search]:
    """What earlier searches left. A newer format stops this one; a damaged file is set aside."""
    if not path.exists():
        return []
    try:
        return logs.read(path)
    except logs.UnusableLogError as error:
        if error.newer:
            raise
        aside = path.replace(path.with_suffix(".damaged"))
        warnings.warn(f"{error}; kept as {aside.name}", logs.TuningLogWarning, stacklevel=2)
        return []


def _is_time(value: Any) -> bool:
    return isinstance(value, float) and value > 0


class _Search:
    """One task's search."""

    def __init__(self, task: Task, path: Path, model: CostModel, seed: int, command: str) -> None:
        self.task, self.path, self.model, self.seed = task, path, model, seed
        self.space = [task.default(), *(d for d in task.space() if d != task.default())]
        self.origin = {"block": task.block, "command": command, "versions": toolset.versions()}
        searches = _read_to_continue(path)
        self.others = [each for each in searches if each["block"] != task.block]
        earlier = next((each for each in searches if each["block"] == task.block), {})
        self.winner = self.completed(earlier.get("winner"))
        # A trial's `time` is over the default's, beside it; None if it was ruled out.
        self.trials: list[dict[str, Any]] = []
        # These are only kept: trials that today's space lacks, or that were beside another default.
        self.outside: list[Any] = []
        all_logged = earlier.get("trials", [])
        first = earlier["superseded"] if type(earlier.get("superseded")) is int else 0
        opening = [self.completed(each) or {} for each in all_logged[first : first + 1]]
        if opening and opening[0].get("decisions") != self.space[0]:
            first, self.winner = len(all_logged), self.winner and {**self.winner, "trials": 0}
        for index, logged in enumerate(all_logged):
            trial = self.completed(logged) or {}
            timed = "time" in trial and (trial["time"] is None or _is_time(trial["time"]))
            known = index >= first and timed and trial["decisions"] in self.space
            (self.trials if known else self.outside).append(trial if known else logged)
        self.built: dict[int, timing.Repeat] = {}
        self.learn(self.trials)

    def completed(self, logged: Any) -> dict[str, Any] | None:
        """A logged trial or winner, in which a decision that is absent is off."""
        if not isinstance(logged, dict) or not isinstance(logged.get("decisions"), dict):
            return None
        return {**logged, "decisions": dict.fromkeys(self.space[0], 0) | logged["decisions"]}

    def save(self) -> None:
        results = {
            "winner": self.winner,
            "superseded": len(self.outside),
            "trials": [*self.outside, *self.trials],
        }
        logs.write(self.path, [*self.others, {**self.origin, **results}])

    def learn(self, trials: list[dict[str, Any]]) -> None:
        times = [trial["time"] or _RULED_OUT for trial in trials]
        self.model.learn(self.task, [trial["decisions"] for trial in trials], times)

    def leaders(self) -> list[Decisions]:
        timed = sorted((t for t in self.trials if t["time"]), key=lambda trial: trial["time"])
        return [trial["decisions"] for trial in timed[:_FINALISTS]]

    def work(self, decisions: Decisions) -> timing.Repeat:
        index = self.space.index(decisions)
        if index not in self.built:
            self.built[index] = self.task.build(decisions)
        return self.built[index]

    def propose(self) -> list[Decisions]:
        """The model's pick of the leaders' neighbours and of a random draw, and one at random."""
        rng = np.random.default_rng([self.seed, len(self.trials)])
        tried = {frozenset(trial["decisions"].items()) for trial in self.trials}
        untried = [d for d in self.space if frozenset(d.items()) not in tried]
        untried = [untried[i] for i in rng.permutation(len(untried))]
        if not self.trials:
            return self.space[:1]
        leaders = self.leaders()[:2] or self.space[:1]

        def distance(decisions: Decisions) -> int:
            return min(sum(decisions[n] != v for n, v in each.items()) for each in leaders)

        nearest = sorted(untried, key=distance)[:_POOL]
        picks = [
            *self.model.rank(self.task, nearest)[: _BATCH - 2],
            *self.model.rank(self.task, untried[1:_POOL])[:1],
            *untried[:1],
        ]
        return [d for i, d in enumerate(picks) if d not in picks[:i]]

    def try_out(self, decisions: Decisions) -> None:
        default = self.work(self.space[0])
        try:
            times = timing.best_times({0: default, 1: self.work(decisions)}, _TRIAL_S)
            ratio = round(times[1] / times[0], 4)
        except WrongResultError as error:
            warnings.warn(f"{self.task.key} with {decisions} is ruled out: {error}", stacklevel=2)
            ratio = None
        except UnfitError:
            ratio = None
        self.trials.append({"decisions": decisions, "time": ratio})
        self.save()
        keep = {0, *(self.space.index(each) for each in self.leaders())}
        self.built = {index: work for index, work in self.built.items() if index in keep}

    def is_settled(self) -> bool:
        winner = self.winner or {}
        return (
            winner.get("trials") == len(self.trials)
            and winner.get("decisions") in self.space
            and all(_is_time(winner.get(name)) for name in ("seconds", "default_seconds"))
        )

    def confirm_winner(self) -> None:
        """Time the leaders again, beside the default, the winner so far and any rival."""
        entrants = [*self.leaders(), (self.winner or {}).get("decisions")]
        finalists = {0: self.work(self.space[0])}
        for decisions in (each for each in entrants if each in self.space):
            # What an earlier release logged may compile differently now.
            with contextlib.suppress(UnfitError, WrongResultError):
                finalists[self.space.index(decisions)] = self.work(decisions)
        rival = self.task.rival()
        times = timing.best_times(finalists | ({-1: rival} if rival else {}), _FINAL_S)
        without = times.pop(-1, None)
        best = min(times, key=lambda index: times[index] * (_LEAST_GAIN if index else 1))
        self.winner = {
            "decisions": self.space[best],
            "trials": len(self.trials),
            "seconds": times[best],
            "default_seconds": times[0],
        }
        if without:
            self.winner |= {"rival_seconds": without, "beaten": without * _CLEAR_GAIN < times[best]}
        if isinstance(self.task, ScheduledTask):
            self.winner["record"] = records.record(self.task, self.space[best], times[best])
        self.save()

    def run(self, trials: int, bar: tqdm) -> Outcome:
        bar.update(min(len(self.trials), trials))
        while len(self.trials) < trials and (batch := self.propose()[: trials - len(self.trials)]):
            for decisions in batch:
                self.try_out(decisions)
                bar.update()
            self.learn(self.trials[-len(batch) :])
        bar.update(max(0, trials - len(self.trials)))
        if not self.is_settled():
            self.confirm_winner()
        assert self.winner is not None
        return Outcome(
            kernel=self.task.key,
            isa=self.task.isa.name,
            trials=len(self.trials),
            default_s=self.winner["default_seconds"],
            tuned_s=self.winner["seconds"],
            decisions=self.winner["decisions"],
            log=self.path,
        )


def search(
    tasks: Sequence[Task],
    *,
    trials: int,
    command: str,
    root: Path | None = None,
    seed: int = 0,
    cpu: str | None = None,
    progress: bool = False,
) -> list[Outcome]:
    """Bring each task's log under `root` up to `trials` trials, and choose its winner.

    Trials that a log already holds count, so a search that was interrupted goes on where it was.
    `command` goes in each log. `cpu` names the machine that measures, if not this one.
    """
    cpu, model, outcomes = cpu or toolset.cpu_family(), CostModel(seed), list[Outcome]()
    root = root or settings.user_logs()
    folders = [logs.folder_of(root, task.family, task.isa, cpu) for task in tasks]
    for folder in folders:  # a folder that cannot be made fails before any work
        folder.mkdir(parents=True, exist_ok=True)
    plain = progress and not sys.stderr.isatty()
    total, hidden = trials * len(tasks), plain or not progress
    with tqdm(total=total, unit="trial", disable=hidden, mininterval=1) as bar:
        for task, folder in zip(tasks, folders, strict=True):
            bar.set_description(f"{task.key} {task.isa.name}")
            if plain:
                print(
                    f"[{len(outcomes) + 1}/{len(tasks)}] {task.key} {task.isa.name}",
                    file=sys.stderr,
                )
            with winners.locked(folder):
                path = folder / f"{task.key}.json"
                outcomes.append(_Search(task, path, model, seed, command).run(trials, bar))
    return outcomes


def table(outcomes: Iterable[Outcome]) -> str:
    """Before and after, a line for each kernel."""
    lines = [f"{'kernel':<38}{'isa':<8}{'trials':>6}{'default us':>12}{'tuned us':>10}{'gain':>7}"]
    for each in outcomes:
        times = f"{each.default_s * 1e6:>12.1f}{each.tuned_s * 1e6:>10.1f}"
        gain = each.default_s / each.tuned_s
        lines.append(f"{each.kernel:<38}{each.isa:<8}{each.trials:>6}{times}{gain:>6.2f}x")
    return "\n".join(lines)
