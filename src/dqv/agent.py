"""The Agent class: one seed, from Python."""

import contextlib
import time
from pathlib import Path
from typing import Any

import numpy as np

from dqv.analysis.evaluation import Evaluation, evaluate, evaluation_config
from dqv.envs.source import Source
from dqv.errors import UsageError
from dqv.policy import Policy
from dqv.runs.folder import SeedFolder, check_is_free, new_run, seed_folders
from dqv.runs.group import Member
from dqv.runs.memory import seeds_that_fit
from dqv.runs.model_file import Trained, load_model, save_model
from dqv.runs.plan import Plan, make_plan
from dqv.runs.progress import Progress
from dqv.runs.recorder import Recorder, resume_steps
from dqv.runs.saved import evaluation_source, plan_to_learn_on, saved_plan
from dqv.runs.session import Audience, Callback, Session
from dqv.runs.stopping import stop_requests
from dqv.settings import Config
from dqv.settings.parsing import checked
from dqv.settings.schema import MAX_STEPS, SETTINGS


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
        self._policy: Policy | None = Policy(trained)
        self._session: Session | None = None
        self._explorer = np.random.default_rng(trained.config.seed)
        self.metrics: list[dict[str, Any]] = []

    @classmethod
    def load(
        cls, path: str | Path, env: Any = None, *, rule: Any = None, torso: Any = None
    ) -> "Agent":
        """An agent from a model file, or from a run with one seed. It predicts without `env`.

        With `env` it can learn on from these weights, with an empty replay and fresh schedules.
        A torso of your own must be passed again, and so must a rule if it is to learn.
        """
        path = Path(path).expanduser()
        trained = load_model(_only_seed(path).model_file if path.is_dir() else path, torso)
        plan = None if env is None else plan_to_learn_on(trained, env, rule, torso)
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
    ) -> "Agent":
        """The agent at a run's last checkpoint, replay and all. `learn` goes on in that run."""
        folder = _only_seed(Path(run).expanduser())
        plan = saved_plan(folder, env, eval_env, rule, torso)
        seeds_that_fit(plan)
        with folder.locked():
            (step,) = resume_steps([plan.config.seed], [folder])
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
                f"{name} is fixed once an agent is made. Make one with dqv.Agent(..., {name}=...)."
            )
        super().__setattr__(name, value)

    @property
    def config(self) -> Config:
        """Every resolved setting."""
        return self._current().config

    @property
    def num_timesteps(self) -> int:
        return self._current().trained.step

    @property
    def weight_count(self) -> int:
        return self._current().trained.model.weight_count

    @property
    def observation_space(self) -> Any:
        return self._current().spaces.observation

    @property
    def action_space(self) -> Any:
        return self._current().spaces.action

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
        if callback is not None and not callable(callback):
            raise UsageError("callback must be a function that takes a dict of metrics.")
        if total_timesteps is not None:
            done = self._session.driver.step if self._session else 0
            more = checked({"total_timesteps": total_timesteps})["total_timesteps"]
            if done + more > MAX_STEPS:
                raise UsageError(f"a run has at most {MAX_STEPS:,} steps. Ask for fewer.")
            self._plan = self._plan.with_settings(total_timesteps=done + more)

        def observe(row: dict[str, Any]) -> bool | None:
            self.metrics.append(row)
            self._policy = None  # so that a callback predicts with, or saves, the present weights
            return callback(row) if callback else None

        with contextlib.ExitStack() as stack:
            stop = stack.enter_context(stop_requests())
            session = self._session = self._session or self._new_session(self._plan, stack)
            (member,) = session.members
            member.plan = self._plan
            if member.recorder:
                stack.enter_context(member.recorder.folder.locked())
                member.recorder.check_is_current()
            progress = stack.enter_context(Progress(progress_bar))
            try:
                session.train(Audience(stop, progress, observe, started))
            finally:
                self._policy = Policy(session.group.trained(member))
                if member.failure and not session.driver.step:  # its folder goes again
                    session.close()
                    self._session = None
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
        return self._current().predict(observation, state, episode_start, action_masks, explorer)

    def q_values(self, observation: Any) -> np.ndarray:
        """Q for each action, in the units of the rewards that the agent learns from."""
        return self._current().q_values(observation)

    def state_value(self, observation: Any, action_masks: Any = None) -> np.ndarray:
        """V; for a network that has none, the highest Q of a legal action."""
        return self._current().state_value(observation, action_masks)

    def evaluate(self, episodes: int = 30, env: Any = None, **settings: Any) -> Evaluation:
        """Play fresh episodes. `seed`, `eval_eps` and `eval_max_steps` may be given."""
        trained = self._current().trained
        config = evaluation_config(trained.config, episodes, settings)
        return evaluate(self._source(env), trained.model, config)

    def watch(
        self,
        video: str | Path,
        episodes: int = 1,
        saliency: bool = False,
        env: Any = None,
        **settings: Any,
    ) -> list[float]:
        """Film the agent into an MP4 or GIF file, and return its scores."""
        from dqv.analysis.video import record

        trained = self._current().trained
        config = evaluation_config(trained.config, episodes, settings)
        path = Path(video).expanduser()
        return record(
            path, self._source(env), trained.model, config, config.eval_episodes, saliency
        )

    def save(self, path: str | Path) -> None:
        """Write the model: enough to predict, not to resume. For that, give the agent `out`."""
        path = Path(path).expanduser()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            save_model(path, self._current().trained)
        except OSError as error:
            raise UsageError(
                f"cannot write {path}: {error.strerror}. Choose another path."
            ) from None

    def close(self) -> None:
        """Free the replay and the environments that dqv made. The agent can still predict."""
        if self._session:
            self._session.close()
        self._session = self._plan = None

    def _current(self) -> Policy:
        if self._policy is None:
            assert self._session is not None
            self._policy = Policy(self._session.group.trained(self._session.members[0]))
        return self._policy

    def _new_session(self, plan: Plan, stack: contextlib.ExitStack) -> Session:
        seeds_that_fit(plan)
        recorder = None
        if self._out is not None:
            (folder,) = stack.enter_context(new_run(self._out, [plan.settings]))
            recorder = Recorder(folder)
        return Session([Member(plan, recorder)], [self._current().trained.model])

    def _source(self, env: Any) -> Source:
        if env is None and self._plan:
            return self._plan.eval_source or self._plan.source
        return evaluation_source(self._current().trained, env).for_evaluation_only()


def _only_seed(run: Path) -> SeedFolder:
    first, *others = seed_folders(run)
    if others:
        raise UsageError(f"{run} holds several seeds. Name one, such as {first.path}.")
    return first
