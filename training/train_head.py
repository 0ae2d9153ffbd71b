"""Trains an EAGLE3 or DFlash head for a model, on text that the model writes itself."""

import argparse
import json
import logging
import time
from pathlib import Path

from prompts import own_prompts, prompts_in

log = logging.getLogger(__name__)

# Each stage's share of the time. Its libraries are slow to import, so it does that itself.
STAGES = {"generate": 0.3, "features": 0.3, "fit": 0.4}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", help="a checkpoint's folder, or OWNER/REPOSITORY")
    add("output", type=Path, help="the folder for the head")
    add("--kind", choices=["eagle3", "dflash"], default="eagle3")
    add("--minutes", type=positive, default=60, help="for all the stages that run (default: 60)")
    add("--prompts", type=Path, help='a message a line, or a .jsonl file of {"messages": [...]}')
    add("--stages", nargs="+", choices=STAGES, default=list(STAGES), help="default: all")
    add("--work", type=Path, help="for the text and its hidden states (default: OUTPUT/work)")
    add("--threads", type=count, default=0, help="default: all cores")
    add("--device", default="cpu", help="PyTorch's, such as cuda (default: cpu)")
    add("--reply-tokens", type=count, default=224, help="the longest reply (default: 224)")
    add("--draft-vocabulary", type=count, default=8192, help="tokens to learn (default: 8192)")
    add("--learning-rate", type=positive, default=1.5e-3, help="at its peak (default: 0.0015)")
    return parser.parse_args()


def positive(text: str) -> float:
    if not 0 < (value := float(text)) < float("inf"):
        raise ValueError(text)
    return value


def count(text: str) -> int:
    return int(positive(str(int(text))))


def run(stage: str, given: argparse.Namespace, work: Path, deadline: float) -> None:
    if stage == "generate":
        from generate import generate

        prompts = prompts_in(given.prompts) if given.prompts else own_prompts()
        lines = (json.dumps({"messages": messages}) + "\n" for messages in prompts[1])
        (given.output / "held_out.jsonl").write_text("".join(lines))
        limits = {"length": given.reply_tokens, "threads": given.threads, "deadline": deadline}
        generate(given.model, prompts, work, **limits)
        return

    import torch

    torch.manual_seed(0)
    torch.set_flush_denormal(True)  # the tails of a softmax would slow the CPU's products
    torch.set_num_threads(given.threads or torch.get_num_threads())
    if stage == "features":
        from features import extract

        extract(given.model, work, given.device, deadline)
    else:
        from fit import fit

        fit(given, work, deadline)


def main() -> None:
    given = parse()
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%X")
    for name in __name__, *STAGES:
        logging.getLogger(name).setLevel(logging.INFO)
    work, end = given.work or given.output / "work", time.monotonic() + 60 * given.minutes
    stages = [stage for stage in STAGES if stage in given.stages]
    try:
        for folder in given.output, work:
            folder.mkdir(parents=True, exist_ok=True)
        for index, stage in enumerate(stages):
            start, share = time.monotonic(), STAGES[stage] / sum(map(STAGES.get, stages[index:]))
            run(stage, given, work, start + share * (end - start))
            log.info("%s took %.0f s", stage, time.monotonic() - start)
    except OSError as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
