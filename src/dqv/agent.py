"""The Agent class: one seed, from Python."""

import contextlib
import dataclasses
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dqv.analysis.evaluation import Evaluation, evaluate, evaluation_config
from dqv.core import notebook
from dqv.core.errors import UsageError
from dqv.envs.source import Source
from dqv.policy.predictor import Predictor
from dqv.runs.folder import check_is_free, new_run
from dqv.runs.footprint import seeds_that_fit
from dqv.runs.group import Member
from dqv.runs.logbook import Callback
from dqv.runs.model_file import Trained, save_model
from dqv.runs.plan import Plan, make_plan
from dqv.runs.playing import evaluation_source
from dqv.runs.recorder import Recorder
from dqv.runs.saved import loaded, only_seed, plan_to_learn_on, saved_plan, steps_to_resume
from dqv.runs.session import Session, attended
from dqv.settings import Config
from dqv.settings.parsing import checked
from dqv.settings.schema import MAX_STEPS, SETTINGS

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Agent:
    """A value-based agent for an environment with discrete actions.

    Args:
        agent: a name from `dqv list`.
        env: an id, a Gymnasium environment or vector environment, a gymnax environment (alone or
            with its parameters), or a function that makes one.
        out: a run folder for metrics, models and checkpoints. Without it nothing is written.
        eval_env: where to evaluate, if not on fresh copies of `env`.
        settings: any of those in `dqv train --help`. `rule` may be a function, and `torso` an
            Equinox module or its class.
    """

    def __init__(
        self,
        agent: str = "dqv",
        env: Any = None,
        *,
        out: str | Path | None = None,
        eval_env: Any = None,
        **settings: Any,
    ) -> None:
        plan = make_plan(env, {**settings, "agent": agent}, eval_env)
        seeds_that_fit(plan)
        self._set_up(Trained(plan.new_model(), plan.settings, plan.source.spaces, 0), plan)
        if out is not None:
            self._out: Path | None = Path(out).expanduser()
            check_is_free(self._out)

    def _set_up(self, trained: Trained, plan: Plan | None) -> None:
        self._plan, self._out = plan, None
        self._take(trained)
        self._session: Session | None = None
        self._explorer = np.random.default_rng(trained.config.seed)
        self.metrics: list[dict[str, Any]] = []

    @classmethod
    def load(
        cls,
        path: str | Path,
        env: Any = None,
        *,
        eval_env: Any = None,
        rule: Any = None,
        torso: Any = None,
        **settings: Any,
    ) -> "Agent":
        """An agent from a model file, or from a run with one seed. It predicts without `env`.

        With `env` it can learn on from these weights. It then has an empty replay and fresh
        schedules, but explores little. `settings` may change whatever does not shape the weights.
        A torso of your own must be passed again, and so must a rule if it is to learn.
        """
        trained = loaded(Path(path).expanduser(), torso, settings)
        plan = None
        if env is not None:
            plan = plan_to_learn_on(trained, settings, env, eval_env, rule, torso)
        agent = cls.__new__(cls)
        agent._set_up(trained, plan)
        return agent

    @classmethod
    def resume(
        cls,
        run: str | Path,
        env: Any = None,
        *,
        eval_env: Any = None,
        rule: Any = None,
        torso: Any = None,
        **settings: Any,
    ) -> "Agent":
        """The agent at a run's last checkpoint, replay and all. `learn` goes on in that run.

        `settings` may change whatever does not shape the weights, the replay or the optimiser.
        """
        folder = only_seed(Path(run).expanduser())
        with folder.locked():
            (step,) = steps_to_resume([folder])
            plan = saved_plan(folder, step or 0, settings, env, eval_env, rule, torso)
            seeds_that_fit(plan)
            if step is None:
                raise UsageError(f"{folder.path} has no checkpoint. Try Agent.load, or dqv.resume.")
            member = Member(plan, Recorder(folder, step))
            session = Session([member])
        agent = cls.__new__(cls)
        agent._set_up(session.group.trained(member), plan)
        agent._session = session
        return agent

    def __setattr__(self, name: str, value: Any) -> None:
        if name in SETTINGS:
            raise UsageError(
                f"{name} is fixed once an agent is made. Give {name}=... to dqv.Agent, or to "
                "Agent.load or Agent.resume."
            )
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        sizes = f"{self.num_timesteps:,} steps, {self.weight_count:,} weights"
        return f"<Agent {self.config.agent} on {self.config.env}: {sizes}>"

    @property
    def config(self) -> Config:
        """Every resolved setting."""
        return self._current.config

    @property
    def num_timesteps(self) -> int:
        return self._current.step

    @property
    def weight_count(self) -> int:
        return self._current.model.weight_count

    @property
    def observation_space(self) -> Any:
        return self._current.spaces.observation

    @property
    def action_space(self) -> Any:
        return self._current.spaces.action

    def learn(
        self,
        total_timesteps: int | None = None,
        callback: Callback | None = None,
        progress_bar: bool = False,
    ) -> "Agent":
        """Train for this many more steps; by default, up to the setting `total_timesteps`.

        `callback` gets each row of metrics, and stops the run by returning False.
        """
        started = time.monotonic()
        if self._plan is None:
            raise UsageError("this agent has no environment. Load it with Agent.load(path, env).")
        if total_timesteps is not None:
            done = self._session.driver.step if self._session else 0
            more = checked({"total_timesteps": total_timesteps})["total_timesteps"]
            if done + more > MAX_STEPS:
                raise UsageError(f"a run has at most {MAX_STEPS:,} steps. Ask for fewer.")
            self._plan = self._plan.with_settings(total_timesteps=done + more)
        with contextlib.ExitStack() as stack:
            stack.callback(self._drop_refused_session)
            member = (
                self._session.members[0] if self._session else self._new_member(self._plan, stack)
            )
            member.plan = self._plan
            folders = [member.recorder.folder] if member.recorder else []
            audience = stack.enter_context(attended(folders, callback, progress_bar, started))
            session = self._session = self._session or Session([member], [self._current.model])
            try:
                session.train(dataclasses.replace(audience, callback=self._observing(callback)))
            finally:
                self._take(session.group.trained(member))
            if member.failure:
                raise member.failure
        return self

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[np.ndarray, Any]:
        """The action for one observation, or the actions for a batch, and a state.

        Unless `deterministic`, it explores with `exploration_final_eps`. An agent that stacks
        frames takes stacks, or single frames together with `episode_start` and the last `state`.
        """
        explorer = None if deterministic else self._explorer
        return self._predictor.predict(observation, state, episode_start, action_masks, explorer)

    def q_values(self, observation: Any, action_masks: Any = None) -> np.ndarray:
        """Q for each action, in the units of the rewards that the agent learns from.

        Illegal actions get values too. The masks only tell a branched agent which choices of the
        other dimensions to count on.
        """
        return self._predictor.q_values(observation, action_masks)

    def quantiles(self, observation: Any, levels: Any, action_masks: Any = None) -> np.ndarray:
        """Of each action's return, in the shape (actions, levels) and the units of `q_values`.

        The return falls below the quantile at the level 0.05 one time in twenty.
        """
        return self._predictor.quantiles(observation, levels, action_masks)

    def state_value(self, observation: Any, action_masks: Any = None) -> np.ndarray:
        """V; for a network that has none, the highest Q of a legal action."""
        return self._predictor.state_value(observation, action_masks)

    def evaluate(self, episodes: int = 30, env: Any = None, **settings: Any) -> Evaluation:
        """Play fresh episodes. `seed`, `eval_eps` and `eval_max_steps` may be given."""
        trained, source = self._current, self._source(env)
        config = evaluation_config(trained.settings, source, episodes, settings)
        return evaluate(source, trained.model, config)

    def watch(
        self,
        video: str | Path | None = None,
        episodes: int = 1,
        saliency: bool = False,
        env: Any = None,
        **settings: Any,
    ) -> list[float]:
        """Film the agent into an MP4 or GIF file, and return its scores.

        In a notebook the film is also shown, and needs no file.
        """
        from dqv.analysis.video import record, record_and_show

        trained, source = self._current, self._source(env)
        config = evaluation_config(trained.settings, source, episodes, settings)
        path = None if video is None else Path(video).expanduser()
        film = source, trained.model, config, config.eval_episodes, saliency
        if notebook.is_open():
            return record_and_show(path, *film)
        if path is None:
            raise UsageError('outside a notebook, watch needs a file, as in watch("agent.mp4").')
        return record(path, *film)

    def plot(self) -> "Figure":
        """The learning curve as a Matplotlib figure. A notebook shows it; `savefig` writes it."""
        from dqv.reports.curve import learning_curve

        recorder = self._session.members[0].recorder if self._session else None
        rows = recorder.folder.metrics() if recorder else self.metrics
        return learning_curve(rows, f"{self.config.agent} on {self.config.env}")

    def save(self, path: str | Path) -> None:
        """Write the model: enough to predict, not to resume. For that, give the agent `out`."""
        path = Path(path).expanduser()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            save_model(path, self._current)
        except OSError as error:
            raise UsageError(
                f"cannot write {path}: {error.strerror}. Choose another path."
            ) from None

    def close(self) -> None:
        """Free the replay and the environments that dqv made. The agent can still predict."""
        if self._session:
            self._session.close()
        self._session = self._plan = None

    def _take(self, trained: Trained | None) -> None:
        """None stands for the session's weights, which are then fetched if they are needed."""
        self._trained = trained
        self._ready_predictor: Predictor | None = None

    @property
    def _current(self) -> Trained:
        if self._trained is None:
            assert self._session is not None
            self._trained = self._session.group.trained(self._session.members[0])
        return self._trained

    @property
    def _predictor(self) -> Predictor:
        if self._ready_predictor is None:
            trained = self._current
            self._ready_predictor = Predictor(trained.model, trained.spaces, trained.config)
        return self._ready_predictor

    def _new_member(self, plan: Plan, stack: contextlib.ExitStack) -> Member:
        seeds_that_fit(plan)
        if self._out is None:
            return Member(plan)
        (folder,) = stack.enter_context(new_run(self._out, [plan.settings]))
        return Member(plan, Recorder(folder))

    def _drop_refused_session(self) -> None:
        """A run that is refused at once leaves no folder, so another `learn` starts anew."""
        if (
            self._session
            and (recorder := self._session.members[0].recorder)
            and not recorder.folder.path.exists()
        ):
            self._session.close()
            self._session = None

    def _observing(self, callback: Callback | None) -> Callback:
        def observe(row: dict[str, Any]) -> bool | None:
            self.metrics.append(row)
            self._take(None)  # so that a callback predicts with, or saves, the present weights
            return callback(row) if callback else None

        return observe

    def _source(self, env: Any) -> Source:
        if env is None and self._plan:
            return self._plan.evaluation_source
        return evaluation_source(self._current, env).for_evaluation_only()
