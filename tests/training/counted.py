"""`taskperturb train`, which also notes each process's steps, weights and share of the reference's work."""

import json
import sys
from pathlib import Path

from torch.distributed.tensor import DTensor

from taskperturb_envs.cli.main import main
from taskperturb_envs.training import scoring
from taskperturb_envs.training.trainer import PairTrainer

account, steps = PairTrainer.account, []
collate, scored = scoring.collate_pairs, []


def noted(records, **settings):
    scored.extend(records)
    return collate(records, **settings)


def counted(trainer):
    account(trainer)
    steps.append(trainer.state.global_step)
    weights = list(trainer.model.parameters())
    own = sum((weight.to_local() if isinstance(weight, DTensor) else weight).numel() for weight in weights)
    path = Path(trainer.args.output_dir).with_name(f"held-{trainer.args.process_index}.json")
    share = own / sum(weight.numel() for weight in weights)
    path.write_text(json.dumps({"steps": steps, "share": share, "scored": len(scored)}))


if __name__ == "__main__":
    PairTrainer.account, scoring.collate_pairs = counted, noted
    sys.exit(main(["train", *sys.argv[1:]]))
