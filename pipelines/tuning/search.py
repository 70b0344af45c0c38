"""The trials of one study: resumable, shared between workers, and pruned round by round."""

import math
import threading
import time
from collections.abc import Mapping
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import TrialState

from flce.data.federation import Federation
from flce.engines.settings import Execution
from flce.games.scores import make_trainer
from flce.pipelines.tuning.space import as_settings
from flce.pipelines.tuning.studies import lock
from flce.progress import Progress
from flce.settings import Settings
from flce.tracking.orphans import is_alive, this_process
from flce.tracking.runs import Run
from flce.training.loop import AfterStep, FederatedTraining, train
from flce.training.settings import Training

FINISHED = (TrialState.COMPLETE, TrialState.PRUNED)


@dataclass(frozen=True, eq=False)
class Search:
    study: optuna.Study
    space: dict[str, BaseDistribution]
    first: Mapping[str, Any]
    validation: Federation
    """Its test set is the validation split: the real test set is out of reach."""
    settings: Settings
    metric: str
    n_trials: int
    run: Run
    progress: Progress
    _stopped: threading.Event = field(default_factory=threading.Event)

    def finish(self, workers: int) -> None:
        """Run trials until the study has `n_trials` finished ones, whoever ran them."""
        left = self.n_trials - len(self.study.get_trials(deepcopy=False, states=FINISHED))
        self.progress.start(f"Tuning: {max(left, 0)} trials", left)
        if workers == 1:
            return self._work()
        with ThreadPoolExecutor(workers) as threads:
            try:
                tasks = [threads.submit(self._work) for _ in range(workers)]
                for task in wait(tasks, return_when=FIRST_EXCEPTION).done:
                    task.result()
            finally:
                self._stopped.set()
        return None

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

    def _living_trials(self) -> list[optuna.trial.FrozenTrial]:
        """Fail the trials of killed workers, which would otherwise run for ever and bias the sampler."""
        for trial in self.study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
            worker = trial.user_attrs.get("worker")
            if worker is None or not is_alive(*worker):
                self.study.tell(trial.number, state=TrialState.FAIL, skip_if_finished=True)
        return self.study.get_trials(deepcopy=False, states=[*FINISHED, TrialState.RUNNING])

    def _ask(self, alive: list[optuna.trial.FrozenTrial]) -> optuna.Trial:
        # Seeding by the count makes a resumed study draw what an unbroken one would, and workers differ.
        seed = np.random.SeedSequence([self.settings.seed, len(alive)]).generate_state(1)[0]
        self.study.sampler = optuna.samplers.TPESampler(seed=int(seed))
        untuned = not any(trial.user_attrs.get("untuned") for trial in alive)
        if untuned and not self.study.get_trials(deepcopy=False, states=[TrialState.WAITING]):
            self.study.enqueue_trial(dict(self.first), {"untuned": True})
        trial = self.study.ask(self.space)
        trial.set_user_attr("worker", [this_process(), time.time()])
        return trial

    def _run(self, trial: optuna.Trial) -> None:
        curve: list[float] = []
        with self.run.child(f"trial {trial.number}", "trial") as child:
            child.params(trial.params)
            try:
                value = self._train(trial, curve)
            except optuna.TrialPruned:
                value = None
            except BaseException:
                self.study.tell(trial, state=TrialState.FAIL, skip_if_finished=True)
                raise
            state = TrialState.PRUNED if value is None else TrialState.COMPLETE
            self.study.tell(trial, value, state, skip_if_finished=True)
            child.tags({"optuna.state": state.name.lower()})
            child.metrics({self.metric: value, "rounds_trained": len(curve)}, "validation")
            child.series({self.metric: curve}, "learning", first_step=1)

    def _train(self, trial: optuna.Trial, curve: list[float]) -> float:
        settings = self.settings.replace(**as_settings(trial.params, self.settings.model_options))
        trainer = make_trainer(self.validation, Training.part_of(settings), Execution.part_of(settings))
        column, may_prune = trainer.job.metrics.index(self.metric), not trial.user_attrs.get("untuned")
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
                if may_prune and number < settings.rounds and trial.should_prune():
                    raise optuna.TrialPruned
            if time.time() > heard + 60:
                trial.set_user_attr("worker", [this_process(), heard := time.time()])

        grand = np.ones((1, len(self.validation.clients)), dtype=bool)
        return float(train(trainer.rounds, grand, [AfterStep(report)])[0, column])
