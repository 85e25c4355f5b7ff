"""An engine that fails, under sessions that share a server."""

import asyncio
from contextlib import closing

import pytest

from taskperturb_envs import EngineError, UsageError, report
from taskperturb_envs.episodes.pool import EnvPool
from taskperturb_envs.runs.plan import world_record
from taskperturb_envs.runs.served import begin_recording
from taskperturb_envs.serving.draws import Asked, Draws
from taskperturb_envs.serving.engines import Engines
from taskperturb_envs.serving.recording import Recorder
from taskperturb_envs.serving.service import Service
from taskperturb_envs.serving.sessions import Limits
from taskperturb_envs.worlds.alfworld.world import ALFWorld


def test_a_step_that_fails_twice_loses_its_own_episode_alone(tmp_path, monkeypatch):
    faults, step = {"inventory": 1, "help": 2}, ALFWorld.step

    def failing(world, action, shown):
        view = step(world, action, shown)
        if faults.get(action):
            faults[action] -= 1
            raise EngineError("The engine died.")
        return view

    async def play(service):
        sessions = [service.sessions.create() for _ in range(2)]
        task_id = service.world.task_ids[0]
        async with service.sessions.use(sessions[0]) as lucky, service.sessions.use(sessions[1]) as lost:
            for session in (lucky, lost):
                await service.reset(session, task_id, Asked(), insist=False)
                await service.step(session, "look")
            with pytest.raises(EngineError, match="died"):
                await service.step(lost, "help")
            with pytest.raises(UsageError, match="has finished"):
                await service.step(lost, "look")
            assert (await service.step(lucky, "inventory")).actions == ["look", "inventory"]
            assert (await service.reset(lost, task_id, Asked(), insist=False)).ended is None

    monkeypatch.setattr(ALFWorld, "step", failing)
    pool, draws = EnvPool("alfworld", {}), Draws(None, 1, 0.3, 0, 60)
    with (
        closing(Engines(pool)) as engines,
        closing(Service(engines, draws, Limits(2, 2, 60), lambda rollout: False)) as service,
    ):
        begin_recording(
            tmp_path, "agentgym", world_record("alfworld", {}, pool.template, 1), draws.requests, 0
        )
        service.recorder = Recorder(tmp_path, "alfworld", pool.template, may_ask=True)
        with closing(service.recorder):
            asyncio.run(play(service))
        assert (service.health()["lost_episodes"], service.health()["replays"]) == (1, 2)
    (row,) = report(tmp_path)["rows"]
    assert (row["pairs"], row["errors"], row["first_error"]) == (1, 1, "EngineError: The engine died.")
