"""How fast an `hf:` policy plays ALFWorld, beside an earlier release and llama.cpp's server.

    python benchmarks/hf_speed.py DATA [--old CHECKOUT] [--cases react chat step pick] [--games 4]

SmolLM2-135M-Instruct plays each game and a swap of it, greedily, in float32 on one thread. Times are CPU
times, and ours include loading the model. `llama-server`, if it is on PATH, is sent the same batches of
prompts as tokens, and writes as many tokens as we did. It cannot pick, so there it writes one token.
Tokens computed include padding. A transcript is an episode's last prompt and reply.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch
from urllib.request import Request, urlopen

MODEL, ROOT = "HuggingFaceTB/SmolLM2-135M-Instruct", Path(__file__).parents[1]
CASES = {name: {"prompt": name} for name in ("react", "chat", "step")} | {"pick": {"mode": "pick"}}
Batch = list[tuple[list[int], int]]
"""Each prompt's tokens, and how many were written after it."""


def play(options: argparse.Namespace, case: str) -> dict[str, Any]:
    """Diagnose with whichever release is on the path, and count what enters the model."""
    import torch
    import transformers.models.llama.modeling_llama  # noqa: F401

    from taskperturb_envs import diagnose

    torch.set_num_threads(1)
    computed, embed = [], torch.nn.functional.embedding

    def counting(ids: Any, *arguments: Any) -> Any:
        computed.append(ids.numel())
        return embed(ids, *arguments)

    settings = {"device": "cpu", "ask": False, "max_tokens": options.max_tokens, "opening_check": False}
    with patch("torch.nn.functional.embedding", counting), tempfile.TemporaryDirectory() as out:
        began = time.process_time()
        diagnose(
            f"hf:{MODEL}",
            data=options.data,
            perturbation="swap.object",
            episodes=options.games,
            env_args={"max_episode_steps": options.steps},
            policy_args=settings | CASES[case],
            out=out,
        )
        seconds = time.process_time() - began
        rows = map(json.loads, Path(out, "pairs.jsonl").read_text().splitlines())
        actions = sorted(row[side]["actions"] for row in rows for side in ("original", "perturbed"))
    return {"seconds": seconds, "computed": sum(computed), "actions": actions}


def play_old(options: argparse.Namespace, case: str) -> dict[str, Any]:
    command = [sys.executable, __file__, *sys.argv[1:], "--only-play", case]
    env = os.environ | {"PYTHONPATH": str(options.old.resolve())}
    return dict(json.loads(subprocess.check_output(command, env=env).splitlines()[-1]))


def play_recorded(options: argparse.Namespace, case: str) -> tuple[dict[str, Any], list[Batch]]:
    from taskperturb_envs.policies.models.local.hf import HFBackend

    batches: list[Batch] = []
    name = "score" if case == "pick" else "generate"
    method = getattr(HFBackend, name)

    def recording(backend: HFBackend, queries: Any, *arguments: Any) -> Any:
        answers = method(backend, queries, *arguments)
        prompts = [backend._encode(backend._text(query, direct=case == "pick")) for query in queries]
        written = [1 if case == "pick" else answer.reply_tokens for answer in answers]
        batches.append(list(zip(prompts, written, strict=True)))
        return answers

    with patch.object(HFBackend, name, recording):
        return play(options, case), batches


def replay(weights: Path, batches: list[Batch]) -> float:
    """Return the CPU time that a fresh llama.cpp server takes over the batches, once it has loaded."""
    from concurrent.futures import ThreadPoolExecutor

    import psutil

    from tests.policies.test_real_models import is_up

    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1]
    slots = max(map(len, batches))
    context = slots * (256 + max(len(prompt) + written for batch in batches for prompt, written in batch))
    flags = f"--host 127.0.0.1 --port {port} -t 1 -tb 1 -np {slots} -c {context} -ctk f32 -ctv f32 -fa off"

    def complete(slot: int, request: tuple[list[int], int]) -> None:
        prompt, written = request
        body = {"prompt": prompt, "n_predict": written, "ignore_eos": True, "temperature": 0, "id_slot": slot}
        with urlopen(Request(f"http://127.0.0.1:{port}/completion", json.dumps(body).encode())) as reply:
            assert json.load(reply)["tokens_predicted"] == written

    command = ["llama-server", "-m", str(weights), *flags.split()]
    with psutil.Popen(command, stderr=subprocess.DEVNULL) as server, ThreadPoolExecutor(slots) as pool:
        try:
            while not is_up(f"http://127.0.0.1:{port}/health"):
                assert server.poll() is None, f"This failed: {' '.join(command)}"
                time.sleep(0.2)
            began = sum(server.cpu_times()[:2])
            for batch in batches:
                list(pool.map(complete, range(slots), batch))
            return float(sum(server.cpu_times()[:2]) - began)
        finally:
            server.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--old", type=Path)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--games", type=int, default=4)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--max-tokens", type=int, default=16)
    parser.add_argument("--only-play", choices=CASES, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.only_play:
        print(json.dumps(play(options, options.only_play)))
        return
    sys.path.insert(0, str(ROOT))
    from tests.policies.test_llama_cpp import write_gguf

    with tempfile.TemporaryDirectory() as spare:
        if has_server := shutil.which("llama-server"):
            write_gguf(weights := Path(spare, "model.gguf"))
        for case in options.cases:
            new, batches = play_recorded(options, case)
            transcripts = sum(len(prompt) + written for prompt, written in batches[-1])
            print(
                f"{case}: {new['seconds']:.1f} s, and {new['computed']:,} tokens computed, which is "
                f"{new['computed'] / transcripts:.2f} times the transcripts' {transcripts:,}",
                flush=True,
            )
            if has_server:
                seconds = replay(weights, batches)
                print(f"  llama.cpp: {seconds:.1f} s. We take {new['seconds'] / seconds:.2f} times that")
            if options.old:
                old = play_old(options, case)
                print(
                    f"  old: {old['seconds']:.1f} s and {old['computed']:,} tokens. We are "
                    f"{old['seconds'] / new['seconds']:.1f} times as fast, with "
                    f"{'the same' if old['actions'] == new['actions'] else 'other'} actions"
                )


if __name__ == "__main__":
    main()
