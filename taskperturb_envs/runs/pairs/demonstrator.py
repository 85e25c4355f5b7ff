"""This module plays the rows of one task for the command `pairs`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, islice, repeat

from taskperturb_envs.core.errors import NoSolution
from taskperturb_envs.datasets.examples import SWAPPED
from taskperturb_envs.datasets.labelling import Labeller
from taskperturb_envs.envs.env import TaskPerturbEnv
from taskperturb_envs.episodes.labels import Trajectory
from taskperturb_envs.episodes.pairing import Fields
from taskperturb_envs.perturbations.selection import OnePerturbation
from taskperturb_envs.runs.execution.task_runner import Play, TaskRunner, skip_or_error
from taskperturb_envs.runs.replays.trajectories import play_trajectory, restate


class Demonstrator(TaskRunner):
    further_keys = ("briefing", "steps")
    gives_reasons = False

    def pieces(self) -> Iterator[Callable[[TaskPerturbEnv], Play[None]]]:
        """Yield one piece for all of a task's rows, since no policy is waited on."""
        yield self._play

    def _play(self, env: TaskPerturbEnv) -> Play[None]:
        trusted = self.plan.recorded is None or self.draw.has_solver
        labeller = Labeller(env, self.task_id, trusted, self.gives_reasons, self.draw.record.get("briefing"))
        requests = {key: self.plan.requests[key.request] for key in self.keys}
        paired = (key for key in self.keys if requests[key].name != SWAPPED)
        for win, keys in groupby(paired, lambda key: requests[key].win):
            found = restate(self, env, win)
            trajectory = self._trajectory(env, win)
            for key in keys:
                try:
                    if isinstance(trajectory, Exception):
                        raise trajectory
                    fields = labeller.label(self.settle(env, requests[key]), trajectory, found)
                except Exception as fault:
                    fields = skip_or_error(fault)
                yield self.result(env, key, fields)
        restate(self, env)
        if swapped := {r.variant: key for key, r in requests.items() if r.name == SWAPPED}:
            last = max(swapped)
            swaps = self._swaps(labeller, requests[swapped[last]].argument)
            for variant, fields in enumerate(islice(swaps, last + 1)):
                if variant in swapped:
                    yield self.result(env, swapped[variant], fields)

    def _trajectory(self, env: TaskPerturbEnv, win: int) -> Trajectory | Exception:
        try:
            trajectory = play_trajectory(self, env, win)
            _check_encodable(trajectory.actions)
        except Exception as fault:
            return fault
        return trajectory

    def _swaps(self, labeller: Labeller, kind: OnePerturbation) -> Iterator[Fields]:
        """Yield each swapped episode, and then for ever the reason why there is no more."""
        try:
            yield from labeller.swapped_episodes(self.seed, kind)
        except Exception as fault:
            yield from repeat(skip_or_error(fault))


class ReasoningDemonstrator(Demonstrator):
    """This demonstrator stores its reason for each step, for a user's replies that have thoughts."""

    gives_reasons = True


def _check_encodable(actions: Sequence[str]) -> None:
    """Refuse actions that are not valid Unicode, since no reader of JSON Lines or Parquet would load them."""
    try:
        "".join(actions).encode()
    except UnicodeError:
        raise NoSolution("the recorded episode has an action that is not valid Unicode") from None
