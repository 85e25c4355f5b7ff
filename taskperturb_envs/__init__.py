"""Gymnasium environments that corrupt or swap an agent's task, to see which task it then does."""

from taskperturb_envs.batches.batch import Batch, BatchState, FailedSlotsWarning, make_batch
from taskperturb_envs.core.errors import (
    DataError,
    EngineError,
    FailedPairsWarning,
    MissingExtra,
    NoSolution,
    NotFinite,
    NoValidPerturbation,
    PerturbationError,
    TaskPerturbError,
    UsageError,
)
from taskperturb_envs.core.spaces import History, Observation
from taskperturb_envs.core.version import __version__
from taskperturb_envs.envs.data import prepare_data
from taskperturb_envs.envs.registration import register_worlds
from taskperturb_envs.envs.vector import register_shared_memory
from taskperturb_envs.envs.wrappers import PerturbTask
from taskperturb_envs.policies.agent import AgentEnv, AgentInfo, agent
from taskperturb_envs.results.episodes import (
    EpisodeRecord,
    Info,
    Manifest,
    Pair,
    ProbePair,
    ProbeRecord,
    TrainingManifest,
)
from taskperturb_envs.results.examples import ExampleRow
from taskperturb_envs.results.summaries import ProbeRow, ProbeSummary, Summary, SummaryRow, Validation
from taskperturb_envs.results.training_summaries import PairsSummary, TrainingSummary
from taskperturb_envs.runs.diagnose import diagnose
from taskperturb_envs.runs.pairs.command import generate_pairs
from taskperturb_envs.runs.play import play
from taskperturb_envs.runs.probe import probe
from taskperturb_envs.runs.report import report
from taskperturb_envs.runs.script.command import diagnose_script
from taskperturb_envs.runs.script.passes import ScriptFailed
from taskperturb_envs.runs.validate import validate
from taskperturb_envs.serving.serve import serve
from taskperturb_envs.training.train import train

__all__ = [
    "AgentEnv",
    "AgentInfo",
    "Batch",
    "BatchState",
    "DataError",
    "EngineError",
    "EpisodeRecord",
    "ExampleRow",
    "FailedPairsWarning",
    "FailedSlotsWarning",
    "History",
    "Info",
    "Manifest",
    "MissingExtra",
    "NoSolution",
    "NoValidPerturbation",
    "NotFinite",
    "Observation",
    "Pair",
    "PairsSummary",
    "PerturbTask",
    "PerturbationError",
    "ProbePair",
    "ProbeRecord",
    "ProbeRow",
    "ProbeSummary",
    "ScriptFailed",
    "Summary",
    "SummaryRow",
    "TaskPerturbError",
    "TrainingManifest",
    "TrainingSummary",
    "UsageError",
    "Validation",
    "__version__",
    "agent",
    "diagnose",
    "diagnose_script",
    "generate_pairs",
    "make_batch",
    "play",
    "prepare_data",
    "probe",
    "report",
    "serve",
    "train",
    "validate",
]

register_worlds()
register_shared_memory()
