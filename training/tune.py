"""Search a recipe's hyperparameters with Optuna, on the validation loss alone."""

import fcntl
import time
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from operator import attrgetter
from pathlib import Path

import optuna
import sqlalchemy as sql
from optuna.distributions import FloatDistribution as Real
from optuna.distributions import IntDistribution as Whole
from optuna.exceptions import ExperimentalWarning, UpdateFinishedTrialError
from optuna.trial import TrialState

from tepid_core.contract.errors import InputError, LimitError, TepidError
from tepid_core.contract.settings import Settings, password
from tepid_core.models.card import Card
from tepid_core.models.model import Model
from tepid_core.models.recipe import HaloSettings, NetworkSettings, Recipe
from tepid_store import ModelStore
from tepid_training.fit.fitter import Fitted, Fitter
from tepid_training.in_parallel import in_parallel, report_share
from tepid_training.progress import say
from tepid_training.study_names import digest, first_release_digests
from tepid_training.suites.splits import Splits
from tepid_training.train import prepare, publish, training_device

Space = dict[str, Real | Whole]
SCHEMA = "tuning"
FINISHED = TrialState.COMPLETE, TrialState.PRUNED
CHECKS = 20
"""How often a trial can be pruned. Each check reads and writes the database."""


def search_space(recipe: Recipe, box_mpc_h: float | None) -> Space:
    """Tables 1 and 2 of the WDM paper, with ranges of the same kind for the other encoders."""
    halo = recipe.per == "halo"
    if not isinstance(recipe.model, NetworkSettings):
        raise InputError("invalid_recipe", "Only a network has settings to tune.")
    space: Space = {
        "model.layers": Whole(1, 5),
        "model.hidden": Whole(32, 256, log=True)
        if recipe.per == "catalog"
        else Whole(64, 512, log=True),
    }
    if recipe.training.schedule == "cyclic":
        # The paper's learning rate is only the floor of its schedule.
        space["training.min_learning_rate"] = Real(1e-8, 1e-5, log=True)
        space["training.weight_decay"] = Real(1e-9, 1e-6, log=True)
    else:
        space["training.learning_rate"] = Real(2e-4, 1e-2, log=True)
        space["training.weight_decay"] = Real(1e-4, 1, log=True)
    if recipe.flow:
        space["model.flow_layers"] = Whole(1, 15 if halo else 10, log=True)
        space["model.flow_bins"] = Whole(4, 256, log=True) if halo else Whole(2, 64, log=True)
    if isinstance(recipe.model, HaloSettings) and recipe.model.linked:
        # The paper's 1e-8 to 1e-4 of the box links almost nothing, so go on to a cluster's radius.
        space["model.link_radius"] = Real(1e-8 * 1000 * (box_mpc_h or 25), 1000, log=True)
    return space


class Search:
    """A study in the database, which any number of processes can work on.

    Its name holds a digest of the recipe, the suite and the space, so a change starts another.
    """

    def __init__(
        self,
        recipe: Recipe,
        splits: Splits,
        settings: Settings,
        fixed: Collection[str] = (),
        served: bool = True,
    ) -> None:
        self.recipe, self.splits, self.settings, self.served = recipe, splits, settings, served
        space = search_space(recipe, splits.whole[0].header.box_mpc_h or recipe.data.box_mpc_h)
        self.space = {key: choices for key, choices in space.items() if key not in fixed}
        if not self.space:
            raise InputError("invalid_option", "--set fixes every setting: use `tepid train`.")
        self.device = training_device(recipe, settings)
        self.url = _url(settings)
        self.best: dict[int, Fitted] = {}
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        warnings.simplefilter("ignore", ExperimentalWarning)
        with self._alone():
            self.storage = optuna.storages.RDBStorage(
                self.url.render_as_string(hide_password=False),
                {"pool_pre_ping": True},
                heartbeat_interval=max(1, int(settings.lease_seconds / 5)),
                grace_period=max(2, int(settings.lease_seconds)),
            )
            self.study = optuna.create_study(
                storage=self.storage,
                study_name=self._name(),
                pruner=optuna.pruners.MedianPruner(n_warmup_steps=recipe.training.epochs // 4),
                load_if_exists=True,
            )
            if not self.study.trials:
                self.study.enqueue_trial(self._as_written())

    def count(self, *states: TrialState) -> int:
        return len(self.study.get_trials(deepcopy=False, states=states))

    @cached_property
    def fitter(self) -> Fitter:
        """It holds what the trials share: the features, and any embedding and detector."""
        return prepare(self.recipe, self.splits, self.device, self.served)

    def run(self, trials: int, processes: int = 1) -> None:
        """Work until the study has this many finished trials, and no process has one under way."""
        done = self.count(*FINISHED)
        say(f"Study {self.study.study_name}: {done} of {trials} trials done.")
        for trial in self.study.get_trials(states=[TrialState.RUNNING]):
            # Optuna never gives up on a trial whose process died before its first heartbeat.
            if not trial.params:
                self.storage.record_heartbeat(trial._trial_id)
        if done < trials:
            _ = self.fitter
        # No forked process can use a GPU that its parent has used, or share its connections.
        processes = max(1, min(processes, trials - done)) if self.device.type == "cpu" else 1
        self.storage.engine.dispose()
        in_parallel(partial(self._work, trials), [done] * processes, "Searching", processes)
        if not self.count(TrialState.COMPLETE):
            raise InputError("diverged", "No trial ended with a model. Try more --trials.")

    def _work(self, trials: int, done_before: int) -> None:
        def show(share_of_trial: float) -> None:
            done = self.count(*FINISHED) - done_before + share_of_trial
            report_share(done / max(trials - done_before, 1))

        while True:
            # Counting and claiming are one step, so that no trial is run twice and none too many.
            with ExitStack() as turn:
                turn.enter_context(self._alone())
                optuna.storages.fail_stale_trials(self.study)
                if self.count(*FINISHED, TrialState.RUNNING) < trials:
                    objective = partial(self._objective, turn.close, show)
                    # A process that stalled for too long finds its trial given up by the others.
                    with suppress(UpdateFinishedTrialError):
                        self.study.optimize(objective, 1, callbacks=[_print_trial])
                    continue
            if not self.count(TrialState.RUNNING):
                return
            time.sleep(0.3)

    def best_model(self) -> Model:
        """A trial that another process ran is fitted again, from the same seed."""
        trial = self.study.best_trial
        return (self.best.get(trial.number) or self.fitter(trial.params, None)).model

    def publish(self, store: ModelStore) -> Card | None:
        """The best trial's card, or `None` if it has been published in another store."""
        with self._alone():
            key = f"published {self.study.best_trial.number}"
            if done := self.study.user_attrs.get(key):
                print(f"It is already published as {done['reference']}.")
                name = self.recipe.name
                whole = {f"{name}:{version}" for version in store.versions(name)} - {
                    *store.damaged()
                }
                cards = map(store.resolve, sorted(whole))
                return next((card for card in cards if card.sha256 == done["sha256"]), None)
            card = publish(self.best_model(), self.splits, store)
            self.study.set_user_attr(key, {"reference": card.reference, "sha256": card.sha256})
            return card

    def _name(self) -> str:
        """The study's name. One that the first release stored for this recipe is moved to it."""
        decisive = self.recipe, self.splits.whole, repr(self.space)
        name, stored = (
            f"{self.recipe.name}-{digest(*decisive)}",
            optuna.get_all_study_names(self.storage),
        )
        for old in (f"{self.recipe.name}-{d}" for d in first_release_digests(*decisive)):
            if old in stored and name not in stored:
                optuna.copy_study(
                    from_study_name=old,
                    from_storage=self.storage,
                    to_storage=self.storage,
                    to_study_name=name,
                )
                optuna.delete_study(study_name=old, storage=self.storage)
                break
        return name

    def _as_written(self) -> dict[str, float]:
        """The first trial is the recipe itself, as far as it lies in the space."""
        return {
            k: min(max(attrgetter(k)(self.recipe), s.low), s.high) for k, s in self.space.items()
        }

    def _objective(
        self, claimed: Callable[[], None], show: Callable[[float], None], trial: optuna.Trial
    ) -> float:
        claimed()
        # One seed for a whole study would make each process, and each restart, draw the same.
        seed = (self.recipe.seed * 100_003 + trial.number) % 2**32
        trial.study.sampler = optuna.samplers.TPESampler(seed=seed, constant_liar=True)
        changes = {
            key: trial.suggest_int(key, s.low, s.high, log=s.log)
            if isinstance(s, Whole)
            else trial.suggest_float(key, s.low, s.high, log=s.log)
            for key, s in self.space.items()
        }

        epochs = self.recipe.training.epochs

        def report(epoch: int, loss: float) -> None:
            if epoch % max(1, epochs // CHECKS):
                return
            show(epoch / epochs)
            trial.report(loss, epoch)
            if trial.should_prune():
                raise optuna.TrialPruned

        try:
            fitted = self.fitter(changes, report)
        except InputError as error:
            if error.code == "diverged" or isinstance(error, LimitError):
                raise optuna.TrialPruned from None
            raise
        if not self.count(TrialState.COMPLETE) or fitted.validation_loss < self.study.best_value:
            self.best = {trial.number: fitted}
        return fitted.validation_loss

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Keep other processes waiting. The lock ends with this one, however it dies."""
        if self.url.get_backend_name() == "sqlite":
            Path(str(self.url.database)).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open(f"{self.url.database}.lock", "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                yield
            return
        try:
            with sql.create_engine(self.url, poolclass=sql.NullPool).connect() as connection:
                connection.exec_driver_sql("SELECT pg_advisory_lock(7368)")
                connection.exec_driver_sql(f"CREATE SCHEMA IF NOT EXISTS {SCHEMA}")
                connection.commit()
                yield
        except sql.exc.DBAPIError as error:
            raise TepidError("database_down", f"Cannot use {self.url}: {error.orig}") from None


def _url(settings: Settings) -> sql.URL:
    """Optuna and the job tables each have an `alembic_version`, so they must be kept apart."""
    url = sql.make_url(settings.database_url or "sqlite://")
    if url.get_backend_name() == "sqlite":
        folder = Path(url.database).parent if url.database else settings.home
        return url.set(database=str(folder / f"{SCHEMA}.sqlite"), query={"timeout": "60"})
    if file := settings.database_password_file:
        url = url.set(password=password(file))
    options = {"options": f"-csearch_path={SCHEMA}", "connect_timeout": "10"}
    return url.set(drivername="postgresql+psycopg").update_query_dict(options)


def _print_trial(_: optuna.Study, trial: optuna.trial.FrozenTrial) -> None:
    outcome = f"loss {trial.value:.4f}" if trial.state == TrialState.COMPLETE else "pruned"
    settings = " ".join(f"{key}={value:.3g}" for key, value in trial.params.items())
    say(f"Trial {trial.number}: {outcome} with {settings}")
