"""A probe: the policy answers at each step of a fixed trajectory, under each task."""

from __future__ import annotations

from taskperturb_envs.core.errors import DataError, NoSolution
from taskperturb_envs.policies.policy import Policy
from taskperturb_envs.runs.plan import Plan, Request
from taskperturb_envs.runs.stage import Stage
from taskperturb_envs.runs.trajectories import demonstrated, labelled, replayed
from taskperturb_envs.runs.work import Half, Job, Play, Row, Work, actor_of, tally


class Probing(Work):
    def __init__(self, plan: Plan, job: Job) -> None:
        super().__init__(plan, job)
        self._actions: list[str] | None = None
        self._labels: dict[str, list[Row]] = {}

    def screen(self, stage: Stage, request: Request) -> str:
        kind = super().screen(stage, request)
        self._trajectory(stage)
        return kind

    def half(self, stage: Stage, request: Request | None, policy: Policy) -> Play[Half]:
        actions = self._trajectory(stage)
        first, _ = self.reset(stage, request)
        actor, replies = actor_of(policy, stage), []
        for observation, history, action in replayed(stage, first, actions):
            replies.append((yield from self.reply(stage, actor, observation, history, scored=action)))
        return {
            "task": first["task"],
            "actions": [None if reply.too_long or reply.unparsed else reply.action for reply in replies],
            "nlls": [reply.nll for reply in replies],
            "too_long": sum(reply.too_long for reply in replies),
            **tally(replies),
            "replies": [reply.text for reply in replies],
        }

    def compare(self, stage: Stage, request: Request, original: Half | None) -> Row:
        if original is None:
            return {"steps": None}
        # No policy affects the labels, so one replay serves them all.
        if request.name not in self._labels:
            actions = self._trajectory(stage)
            first, _ = self.reset(stage, request)
            self._labels[request.name] = [label._asdict() for label in labelled(stage, first, actions)]
        return {"steps": self._labels[request.name]}

    def _trajectory(self, stage: Stage) -> list[str]:
        if self._actions is None:
            first, _ = self.reset(stage, None)
            if self.plan.trajectories is None:
                self._actions = demonstrated(stage, first)
            elif recorded := self.plan.trajectories.get((stage.name, self.task_id)):
                texts = [seen["text"] for seen, _, _ in replayed(stage, first, recorded["actions"])]
                if texts != recorded["observations"][:-1]:
                    raise DataError(
                        f"The recorded episode of {self.task_id} does not replay. Give the probe the seed, "
                        "data and environment arguments of the run that recorded it."
                    )
                self._actions = list(recorded["actions"])
            else:
                raise NoSolution("the recorded run has no successful episode of this task")
        return self._actions
