"""The trials of one study: resumable, shared between workers, and pruned round by round."""

import logging
import math
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState

from flce.clients.clients import PooledData
from flce.core.errors import ClusterError, InputError
from flce.core.features import Need
from flce.core.progress import Progress
from flce.core.user_code import summarise
from flce.evaluators.federated import FederatedEvaluator
from flce.federated.loop import FederatedTraining
from flce.pipelines.tuning.database import STORAGE_ERRORS, lock
from flce.pipelines.tuning.lookup import describe
from flce.pipelines.tuning.space import as_settings, outside
from flce.settings import Settings
from flce.sources.open import open_source
from flce.tracking.orphans import is_alive, this_process
from flce.tracking.runs import Run
from flce.tracking.trials import EndedTrial, log_trial

FINISHED = (TrialState.COMPLETE, TrialState.PRUNED)
NOT_THE_TRIALS_FAULT = (InterruptedError, ClusterError, *STORAGE_ERRORS)
"""These end the search, which can be resumed. Any other error ends only its trial."""
log = logging.getLogger("flce")


def counted_trials(study: optuna.Study, states: Sequence[TrialState] = FINISHED) -> list[FrozenTrial]:
    """Return the trials that count towards the study's total: all but the failures that are tried again."""
    first = study.user_attrs.get("failures_count_from", 0)
    trials = study.get_trials(deepcopy=False, states=states)
    return [trial for trial in trials if trial.number >= first or "error" not in trial.user_attrs]


@dataclass(frozen=True, eq=False)
class Search:
    study: optuna.Study
    space: dict[str, BaseDistribution]
    first: Mapping[str, Any]
    validation: PooledData
    """Its test set is the validation split: the real test set is out of reach."""
    settings: Settings
    metric: str
    n_trials: int
    run: Run
    progress: Progress
    finished: list[EndedTrial] = field(default_factory=list)
    """The trials that this search ran to their end."""
    _stopped: threading.Event = field(default_factory=threading.Event)
    _reported_errors: set[str] = field(default_factory=set)

    def finish(self, workers: int) -> None:
        """Run trials until the study has `n_trials` finished ones, whoever ran them."""
        with lock():
            # If nothing has ever worked, the cause may lie outside the settings and have been put right.
            if all(trial.state == TrialState.PRUNED for trial in self._living_trials()):
                self.study.set_user_attr("failures_count_from", len(self.study.get_trials(deepcopy=False)))
        left = self.n_trials - len(counted_trials(self.study))
        self.progress.start(f"Tuning: {max(left, 0)} trials", left)
        if workers == 1:
            self._work()
            return
        with ThreadPoolExecutor(workers) as threads:
            try:
                tasks = [threads.submit(self._work) for _ in range(workers)]
                for task in wait(tasks, return_when=FIRST_EXCEPTION).done:
                    task.result()
            finally:
                self._stopped.set()

    def _work(self) -> None:
        while not self._stopped.is_set():
            with lock():
                alive = self._living_trials()
                trial = self._ask(alive) if len(alive) < self.n_trials else None
            if trial is not None:
                self._run(trial)
                self.progress.advance(1)
            elif all(other.state in FINISHED for other in alive):
                return
            else:
                time.sleep(0.5)  # Another worker has the last trials, and may yet be killed.

    def _living_trials(self) -> list[FrozenTrial]:
        """Fail the trials of killed workers, which would otherwise run for ever and bias the sampler."""
        for trial in self.study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
            worker = trial.user_attrs.get("worker")
            if worker is None or not is_alive(*worker):
                self.study.tell(trial.number, state=TrialState.FAIL, skip_if_finished=True)
        return counted_trials(self.study, [*FINISHED, TrialState.RUNNING])

    def _ask(self, alive: list[FrozenTrial]) -> optuna.Trial:
        # Seeding by the count makes a resumed study draw what an unbroken one would, and workers differ.
        seed = np.random.SeedSequence([self.settings.seed, len(alive)]).generate_state(1)[0]
        self.study.sampler = optuna.samplers.TPESampler(seed=int(seed))
        untuned = not any(trial.user_attrs.get("untuned") for trial in alive)
        # A default that the space cannot hold is left out of the untuned trial, so the model supplies it.
        left_out = outside(self.space, self.first) if untuned else {}
        if untuned and not self.study.get_trials(deepcopy=False, states=[TrialState.WAITING]):
            held = {name: value for name, value in self.first.items() if name not in left_out}
            self.study.enqueue_trial(held, {"untuned": True})
        trial = self.study.ask({name: found for name, found in self.space.items() if name not in left_out})
        trial.set_user_attr("worker", [this_process(), time.time()])
        return trial

    def _run(self, trial: optuna.Trial) -> None:
        try:
            self._run_and_log(trial)
        except optuna.exceptions.UpdateFinishedTrialError:
            pass  # Another worker took this one for dead after a long silence, and replaces its trial.
        except BaseException as error:
            if not isinstance(error, Exception) or isinstance(error, NOT_THE_TRIALS_FAULT):
                self.study.tell(trial, state=TrialState.FAIL, skip_if_finished=True)
                raise
            self._record_failure(trial, error)

    def _record_failure(self, trial: optuna.Trial, error: Exception) -> None:
        cause = str(error) if isinstance(error, InputError) else f"{summarise(error)}."
        trial.set_user_attr("error", cause)
        # The sampler steers away from pruned trials. It ignores failed ones, and would keep drawing them.
        self.study.tell(trial, state=TrialState.PRUNED, skip_if_finished=True)
        if cause not in self._reported_errors:
            self._reported_errors.add(cause)
            log.warning("Trial %d (%s) failed: %s", trial.number, describe(trial.params), cause)

    def _run_and_log(self, trial: optuna.Trial) -> None:
        curve: list[float] = []
        with self.run.child(f"trial {trial.number}", "trial") as child:
            child.params(trial.params)
            try:
                value = self._train(trial, curve)
            except optuna.TrialPruned:
                value = None
            state = TrialState.PRUNED if value is None else TrialState.COMPLETE
            self.study.tell(trial, value, state, skip_if_finished=True)
            self.finished.append(ended := EndedTrial(trial.number, trial.params, value, curve))
            log_trial(child, self.study.study_name, ended, self.metric)

    def _train(self, trial: optuna.Trial, curve: list[float]) -> float:
        searched = as_settings(trial.params, self.settings.model_options)
        source = open_source(self.validation, self.settings.replace(**searched, cache=False))
        if source.offers(Need.ROUNDS):
            return self._train_in_rounds(cast(FederatedEvaluator, source.learners[0].evaluator), trial, curve)
        return float(source.game()(np.ones((1, len(source.names)), dtype=bool))[0])

    def _train_in_rounds(
        self, evaluator: FederatedEvaluator, trial: optuna.Trial, curve: list[float]
    ) -> float:
        column, may_prune = evaluator.metrics.index(self.metric), not trial.user_attrs.get("untuned")
        heard = time.time()

        def report(module: FederatedTraining) -> None:
            nonlocal heard
            if self._stopped.is_set():
                raise InterruptedError
            if not math.isfinite(score := float(module.round_scores()[0, column])):
                raise optuna.TrialPruned
            curve.append(score)
            # Writing to the study can take longer than a round, so later rounds are judged in fives.
            if (number := module.played[-1]) <= 10 or number % 5 == 0:
                trial.report(score, number)
                if may_prune and number < evaluator.job.training.rounds and trial.should_prune():
                    raise optuna.TrialPruned
            if time.time() > heard + 60:
                trial.set_user_attr("worker", [this_process(), heard := time.time()])

        grand = np.ones((1, len(self.validation.names)), dtype=bool)
        return float(evaluator.train(grand, report)[0, 0, column])
