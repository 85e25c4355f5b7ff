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
        paired = (key for key in self.keys if self.plan.requests[key.request].name != SWAPPED)
        for win, keys in groupby(paired, lambda key: self.plan.requests[key.request].win):
            found = restate(self, env, win)
            trajectory = self._trajectory(env, win)
            for key in keys:
                try:
                    if isinstance(trajectory, Exception):
                        raise trajectory
                    assignment = self.settle(env, self.plan.requests[key.request])
                    fields = labeller.label(assignment, trajectory, found)
                except Exception as fault:
                    fields = skip_or_error(fault)
                yield self.result(env, key, fields)
        restate(self, env)
        wanted = {
            r.variant: key for key in self.keys if (r := self.plan.requests[key.request]).name == SWAPPED
        }
        for variant, fields in enumerate(islice(self._swaps(labeller), max(wanted, default=-1) + 1)):
            if variant in wanted:
                yield self.result(env, wanted[variant], fields)

    def _trajectory(self, env: TaskPerturbEnv, win: int) -> Trajectory | Exception:
        try:
            trajectory = play_trajectory(self, env, win)
            _check_encodable(trajectory.actions)
        except Exception as fault:
            return fault
        return trajectory

    def _swaps(self, labeller: Labeller) -> Iterator[Fields]:
        """Yield each swapped episode, and then for ever the reason why there is no more."""
        kind = next(request.argument for request in self.plan.requests if request.name == SWAPPED)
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
