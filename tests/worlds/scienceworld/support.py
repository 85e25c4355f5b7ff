from tests.support import pinned, play

ENV_ID = "TaskPerturb/ScienceWorld-v0"
# It starts in the hallway, and takes five actions.
SHORT = "lifespan-longest-lived/0"


def episode(env, task_id, actions, perturbation=None):
    return [pinned(env, task_id, perturbation), *play(env, actions)]


def jvm_pid(env):
    return env.unwrapped.world.engine.pid
