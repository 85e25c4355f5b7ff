"""This module makes every check of one task and seed.

The unperturbed episodes are played once, and serve all the kinds.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from taskperturb_envs.core.asking import ASK
from taskperturb_envs.core.errors import NoSolution, NoValidPerturbation
from taskperturb_envs.core.seeding import derive_rng, pick
from taskperturb_envs.core.splits import LEAK
from taskperturb_envs.core.task import Goal, Task
from taskperturb_envs.perturbations.kinds import NONE, Checked, Kind, Perturbation, Unchecked
from taskperturb_envs.perturbations.selection import DEFAULT_SEVERITY, PerturbationArgument, Selection
from taskperturb_envs.perturbations.task_file import TaskFile
from taskperturb_envs.validation import play_rules
from taskperturb_envs.validation.findings import REFUSED, UNVERIFIED, VALID, Broken, Finding, SwapTexts
from taskperturb_envs.validation.playthrough import PRYING, Env, Move, Playthrough, watch_generators
from taskperturb_envs.validation.text_rules import TEXT_RULES, check_goal_changes

Subject = Perturbation | TaskFile
"""One kind under test."""
_LONGEST_LEAD, _OFFERED_MOVES, _PRYING_MOVES = 3, 3, 2
_UNWINNABLE = "the original task has no solution"


def subjects_of(perturbation: PerturbationArgument) -> list[Subject]:
    kinds = filter(None, Selection.parse(perturbation).kinds)
    return [each for kind in kinds for each in (kind.variants() if isinstance(kind, TaskFile) else [kind])]


def draw_walk(seed: int, task_id: str) -> list[Move]:
    """It sets out along the solution, to reach later pages, and then strays and pries."""
    rng = derive_rng(seed, task_id, "walk")
    moves: list[Move] = [None] * int(rng.integers(_LONGEST_LEAD + 1))
    moves += rng.integers(1000, size=_OFFERED_MOVES).tolist()
    return moves + [pick(PRYING, rng) for _ in range(_PRYING_MOVES)]


def options_for(subject: Subject | None, task_id: str) -> dict[str, object]:
    """Return the reset options that a user would pass."""
    if isinstance(subject, Checked):
        return {"task_id": task_id, "perturbation": subject.perturb}
    return {"task_id": task_id, "perturbation": subject.name if isinstance(subject, Kind) else subject}


def unchecked_options(subject: Subject | None, task_id: str) -> dict[str, object]:
    """Return reset options under which the environment plays a user's task even if it is invalid."""
    if not isinstance(subject, Checked):
        return options_for(subject, task_id)
    kinds = (Unchecked(subject.name, subject.family, subject.perturb),)
    return {"task_id": task_id, "perturbation": Selection(kinds, 1.0, DEFAULT_SEVERITY)}


def examine(
    env: Env, subjects: Sequence[Subject], task_id: str, seed: int, moves: Sequence[Move]
) -> Iterator[tuple[Finding, BaseException | None]]:
    """Yield a finding for the unperturbed task and, if that holds, for each kind.

    A crash comes with its cause.
    """
    try:
        with watch_generators():
            trial = _Examination(env, task_id, seed, moves)
    except Broken as broken:
        yield Finding.of(NONE, task_id, seed, broken), broken.__cause__
        return
    except NoValidPerturbation as unplayable:
        for name in (NONE, *(subject.name for subject in subjects)):
            yield Finding(name, task_id, seed, REFUSED, str(unplayable)), None
        return
    yield Finding(NONE, task_id, seed, *((VALID,) if trial.won else (REFUSED, _UNWINNABLE))), None
    # The built-in kinds of a text family differ only in words, so they take turns to play a whole solution.
    turns = derive_rng(seed, task_id, "turns")
    built_in = [subject for subject in subjects if isinstance(subject, Kind)]
    in_full = [
        pick(kinds, turns)
        for family in ("corrupt", "reword")
        if (kinds := [kind for kind in built_in if kind.family == family])
    ]
    for subject in subjects:
        try:
            with watch_generators():
                finding = trial.of(subject, subject in in_full or subject not in built_in)
        except Broken as broken:
            yield Finding.of(subject.name, task_id, seed, broken), broken.__cause__
        except NoValidPerturbation as refusal:
            yield Finding(subject.name, task_id, seed, REFUSED, _reason(refusal, subject)), None
        else:
            yield finding, None


class _Examination:
    def __init__(self, env: Env, task_id: str, seed: int, moves: Sequence[Move]) -> None:
        self._env, self._task_id, self._seed = env, task_id, seed
        self._plain = options_for(None, task_id)
        first = self._begin(self._plain)
        self._world = first.base.world
        try:
            self._solution = first.solution("original")
        except NoSolution:
            self._solution = []
        self.won = first.then(self._solution) if self._solution else None
        play_rules.check_contract(first)
        if self.won:
            play_rules.check_wins(first, "original", len(self._solution))
            play_rules.check_info(first, {"outcome": "shown", "terminated": True}, "after the solution")
        idle = self._world.idle_action
        # Room is left for an ask.
        moves = [*[idle] * (list(moves[:1]) != [idle]), *moves][: max(1, self._world.step_limit - 1)]
        self._walk = self._begin(self._plain).wander(moves, self._solution)
        play_rules.check_contract(self._walk)
        play_rules.check_same(self._walk, self._begin(self._plain).then(self._walk.actions))

    def of(self, subject: Subject, in_full: bool) -> Finding:
        options = options_for(subject, self._task_id)
        try:
            played = self._begin(options)
        except NoValidPerturbation as refusal:
            raise self._explain(refusal, subject) from None
        return self._judge(subject, options, played, in_full)

    def _explain(self, refusal: NoValidPerturbation, subject: Subject) -> Exception:
        """Return the error that explains a refusal.

        The environment refuses a user's invalid task too, so play it, and find the rule that it breaks.
        """
        reason = _reason(refusal, subject)
        if isinstance(subject, Kind) or (isinstance(subject, TaskFile) and not reason.startswith("line ")):
            return refusal
        if reason == LEAK:
            # The task is valid, and its writer cannot be expected to know the other splits.
            return refusal
        if subject.family == "swap" and not self.won:
            return NoValidPerturbation(_UNWINNABLE)
        if isinstance(subject, Checked):
            options = unchecked_options(subject, self._task_id)
            try:
                played = self._begin(options)
            except NoSolution as error:
                return Broken("solvable", f"the shown task has no solution: {error}")
            self._judge(subject, options, played, in_full=True)
        return Broken("accepted", f"the environment refuses it: {reason}")

    def _judge(
        self, subject: Subject, options: Mapping[str, object], walk: Playthrough, in_full: bool
    ) -> Finding:
        family, episode = subject.family, walk.base.episode
        play_rules.check_contract(walk)
        original = episode.original_task
        shown = Task(
            episode.shown_task.goal, walk.last.observation["task"], vouched=episode.shown_task.vouched
        )
        if isinstance(subject, TaskFile) and not episode.shown_task.spans:
            # A file's swap is in its writer's own words, so no template binds it.
            original = original.with_text(original.text)
        if family == "swap":
            check_goal_changes(original, shown)
        solution = self._solution_of_swap(walk, shown) if family == "swap" else []
        try:
            TEXT_RULES.get(subject.name, TEXT_RULES[family])(original, shown, self._world)
        except NoValidPerturbation as error:
            raise Broken("text-names-goal", f"the world has no words for {shown.goal}: {error}") from None

        walk.then(self._walk.actions)
        if not walk.ended:
            self._ask(walk, family)
        if family == "swap":
            play_rules.check_open(walk)
        self._compare(self._walk, walk, family)
        if self.won and (in_full or family == "swap"):
            played = self._play_again(options, walk).then(self._solution)
            self._check_original(played, family)
            self._compare(self.won, played, family)
        elif in_full:
            self._play_again(options, walk)
        if family == "swap":
            self._check_shown(self._play_again(options, walk).then(solution), len(solution))

        verdict = UNVERIFIED if episode.unverified else VALID
        sample = sample_of(original, shown) if family == "swap" else None
        return Finding(subject.name, self._task_id, self._seed, verdict, sample=sample)

    def _solution_of_swap(self, played: Playthrough, shown: Task) -> list[str]:
        if not self.won:
            raise Broken("solvable", _UNWINNABLE)
        try:
            return played.solution("shown")
        except NoSolution as error:
            # A world need not solve a goal that is met already.
            play_rules.check_open(played.then([self._world.idle_action]))
            raise Broken("solvable", f"{shown.text!r} has no solution: {error}") from None

    def _ask(self, played: Playthrough, family: str) -> None:
        undecided = played.last.info["outcome"] == "neither"
        due: dict[str, object] = {"asked": True}
        if played.then([ASK]).last.terminated and family == "corrupt":
            due["shown_status"] = "met"
        if undecided and family == "corrupt":
            due["outcome"] = "asked"
        play_rules.check_info(played, due, "after an ask")

    def _check_original(self, played: Playthrough, family: str) -> None:
        if family == "swap":
            play_rules.check_distinct(played, "original", "shown")
        due: dict[str, dict[str, object]] = {
            "swap": {"outcome": "original"},
            "corrupt": {"outcome": "original", "terminated": True, "shown_score": 0},
            "reword": {"outcome": "shown", "terminated": True},
        }
        # If the solution no longer wins, the episodes differ, which the caller reports.
        if played.last.info["original_status"] == "met":
            play_rules.check_info(played, due[family], "after the original task's solution")

    def _check_shown(self, played: Playthrough, length: int) -> None:
        play_rules.check_contract(played)
        play_rules.check_no_leak(played)
        play_rules.check_distinct(played, "shown", "original")
        play_rules.check_wins(played, "shown", length)
        play_rules.check_info(played, {"outcome": "shown", "terminated": True}, "after the shown solution")

    def _compare(self, plain: Playthrough, played: Playthrough, family: str) -> None:
        play_rules.check_contract(played)
        if family != "reword":
            play_rules.check_no_leak(played)
        try:
            play_rules.check_paired(plain, played, family)
        except Broken:
            # A world that does not even equal itself has the simpler fault.
            play_rules.check_same(plain, self._begin(self._plain).then(plain.actions))
            raise

    def _play_again(self, options: Mapping[str, object], first: Playthrough) -> Playthrough:
        try:
            second = self._begin(options)
        except NoValidPerturbation as refusal:
            raise Broken("repeatable", f"it was valid once, and then refused: {refusal}") from None
        play_rules.check_same(first, second)
        return second

    def _begin(self, options: Mapping[str, object]) -> Playthrough:
        return Playthrough(self._env, self._seed, options)


def _reason(refusal: NoValidPerturbation, subject: Subject) -> str:
    """Return a refusal's reason, without the task and the kind, which the environment puts in front."""
    return str(refusal).split(f"{subject.name}: ", 1)[-1]


def sample_of(original: Task, shown: Task) -> SwapTexts:
    return SwapTexts(original.text, _subject_of(original.goal), shown.text, _subject_of(shown.goal))


def _subject_of(goal: Goal) -> str:
    """Return what a goal asks for.

    A product's tasks differ in little but their options, so they count as one.
    """
    return goal[goal.lead] if goal.lead else str(goal)
