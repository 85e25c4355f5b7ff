"""The time of a training step with the loss, against plain fine-tuning.

    python benchmarks/train_speed.py [--model NAME --lora 8 --steps 5 --batch-size 4]

The rows are ALFWorld's under the three families, with their natural share of decisive ones. The default
model is a Llama of 1M parameters. All arms get the same batches, and take turns, since the times are CPU
times of a machine that may be busy. It exits with 1 if either misses the target. Under `nearest`, every row
is forwarded twice. The reference's one pass before training is not counted.
"""

from __future__ import annotations

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path
from time import process_time
from typing import Any

import peft
import tokenizers
import transformers

from taskperturb_envs import generate_pairs
from taskperturb_envs.policies.models.local.tokens import Exchange, tokenise
from taskperturb_envs.training import train

TARGET = 1.5
TEMPLATE = "Task: {task}\n{past_actions}Now: {observation}\nReply in <action></action>."


def small_model(rows: list[dict[str, Any]], folder: Path) -> str:
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(unk_token="<unk>"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    texts = (f"{row['prompt']} <action>{row['action']}</action>" for row in rows)
    learner = tokenizers.trainers.WordLevelTrainer(
        special_tokens=["<unk>", "<s>", "</s>"], show_progress=False
    )
    core.train_from_iterator(texts, learner)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, unk_token="<unk>", bos_token="<s>", eos_token="</s>"
    )
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 128, "intermediate_size": 448, "num_hidden_layers": 4, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    return str(folder)


class Clock(transformers.TrainerCallback):
    seconds = 0.0

    def on_step_begin(self, *arguments: Any, **keywords: Any) -> None:
        self.seconds -= process_time()

    def on_step_end(self, *arguments: Any, **keywords: Any) -> None:
        self.seconds += process_time()


def stock_seconds(name: str, rows: list[dict[str, Any]], out: Path, arguments: Any, seed: int) -> float:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token, tokenizer.padding_side = tokenizer.eos_token, "right"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    if arguments.lora:
        model = peft.get_peft_model(model, peft.LoraConfig(r=arguments.lora, target_modules="all-linear"))
    examples = [
        {"input_ids": own.ids, "labels": [-100] * own.reply + own.ids[own.reply :]}
        for own in tokenise(tokenizer, list(map(Exchange.of, rows)))
    ]
    settings = transformers.TrainingArguments(
        out,
        max_steps=arguments.steps,
        per_device_train_batch_size=arguments.batch_size,
        seed=seed,
        use_cpu=True,
        save_strategy="no",
        disable_tqdm=True,
    )
    clock, collator = Clock(), transformers.DataCollatorForSeq2Seq(tokenizer)
    trainer = transformers.Trainer(model, settings, collator, examples, callbacks=[clock])
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    return clock.seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model")
    for flag, default in {"--lora": 0, "--steps": 40, "--batch-size": 16, "--rounds": 5}.items():
        parser.add_argument(flag, type=int, default=default)
    arguments = parser.parse_args()
    transformers.utils.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as name:
        spare = Path(name)
        (spare / "prompt.txt").write_text(TEMPLATE)
        path = generate_pairs(episodes=60, prompt=spare / "prompt.txt", ask=False, out=spare / "pairs")
        rows = list(map(json.loads, path.read_bytes().splitlines()))
        model = arguments.model or small_model(rows, spare / "model")
        swapped = statistics.fmean(row["decisive"] and not row["diverged"] for row in rows)
        print(f"{swapped:.1%} of {len(rows)} rows are decisive and have not diverged.")
        shared = {key: getattr(arguments, key) for key in ("lora", "steps", "batch_size")}
        rounds = []
        for seed in range(arguments.rounds):
            stock = stock_seconds(model, rows, spare / "stock", arguments, seed)
            plain, *ours = (
                train(
                    model,
                    path,
                    out=spare / f"{seed}-{weight}-{replacement}",
                    weight=weight,
                    replacement=replacement,
                    seed=seed,
                    **shared,
                    trainer_args={"use_cpu": True},
                )
                for weight, replacement in ((0, None), (0.3, "swap"), (0.3, "nearest"))
            )
            rounds.append((stock, *(summary["cpu_seconds"] for summary in (plain, *ours))))
            each = [seconds / arguments.steps for seconds in rounds[-1]]
            print("CPU-seconds a step: stock {:.3f}, plain {:.3f}, swap {:.3f}, nearest {:.3f}".format(*each))
    stock, plain, swap, nearest = map(sum, zip(*rounds, strict=True))
    for name, seconds in (("swap", swap), ("nearest", nearest)):
        print(f"{name}: {seconds / stock:.2f} times the stock trainer, {seconds / plain:.2f} times weight 0.")
    print(f"The target is {TARGET}.")
    return int(max(swap, nearest) / min(stock, plain) > TARGET)


if __name__ == "__main__":
    sys.exit(main())
