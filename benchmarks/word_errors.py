"""Makes ten minutes of recorded speech, and scores transcripts of it beside transformers' own.

    python benchmarks/word_errors.py make FOLDER /usr/share
    python benchmarks/word_errors.py transformers FOLDER openai/whisper-base
    python benchmarks/word_errors.py score FOLDER

`make` needs Debian's asterisk-core-sounds-en, asterisk-core-sounds-en-g722 and ffmpeg. The others
need torch, transformers and jiwer. `score` reads every `*.json` in the folder, as `verbose_json`.
"""

import gzip
import json
import re
import subprocess
import sys
import wave
from pathlib import Path

RATE, SECONDS, GAP = 16000, 600, 0.2
LEAST_WORDS = 8  # shorter prompts are fragments
EDGE_WORDS = 2  # on each side of a window's edge


def make(folder: Path, share: str) -> None:
    listing = gzip.decompress(
        Path(share, "doc/asterisk-core-sounds-en/core-sounds-en.txt.gz").read_bytes()
    )
    sound, texts = b"", []
    for name, text in re.findall(r"^([\w-]+): (.*)$", listing.decode(errors="replace"), re.M):
        path = Path(share, f"asterisk/sounds/en_US_f_Allison/{name}.g722")
        # Brackets describe a sound, and signs do not say how they were read.
        if (
            path.exists()
            and len(text.split()) >= LEAST_WORDS
            and not re.search(r"[][(<#*/@]", text)
        ):
            command = ["ffmpeg", "-v", "error", "-i", path, "-f", "s16le", "-"]
            sound += subprocess.check_output(command) + bytes(2 * int(GAP * RATE))
            texts.append(text)
        if len(sound) >= 2 * RATE * SECONDS:
            break
    folder.mkdir(parents=True, exist_ok=True)
    with wave.open(str(folder / "speech.wav"), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(sound)
    (folder / "speech.txt").write_text("\n".join(texts))
    print(f"{len(texts)} recordings, {len(sound) / 2 / RATE:.0f} s")


def with_transformers(folder: Path, name: str) -> None:
    """Its sequential algorithm, greedy, in float32."""
    import numpy as np
    import transformers

    with wave.open(str(folder / "speech.wav")) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2") / np.float32(32768)
    processor = transformers.AutoProcessor.from_pretrained(name)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    whole = {"truncation": False, "padding": "longest", "return_attention_mask": True}
    inputs = processor(samples, sampling_rate=RATE, return_tensors="pt", **whole)
    tokens = model.generate(**inputs, return_timestamps=True, language="en")[0]
    text = processor.decode(tokens, skip_special_tokens=True)
    (folder / f"transformers-{Path(name).name}.json").write_text(json.dumps({"text": text}))


def score(folder: Path) -> None:
    import jiwer
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    def words(text: str) -> list[str]:
        return normalizer(text).split()

    normalizer = EnglishTextNormalizer({})
    truth = words((folder / "speech.txt").read_text())
    for path in sorted(folder.glob("*.json")):
        result = json.loads(path.read_text())
        heard = words(result["text"])
        found = jiwer.process_words(" ".join(truth), " ".join(heard))
        counts = f"{found.substitutions} wrong, {found.deletions} lost, {found.insertions} added"
        print(f"{path.stem}: {found.wer:.2%} of {len(truth)} words ({counts})")
        text, seek, edges = "", 0, []
        for segment in result.get("segments", []):
            edges += [len(words(text))] * (segment["seek"] != seek)
            text, seek = text + segment["text"], segment["seek"]
        for each in found.alignments[0]:
            first, end = each.hyp_start_idx - EDGE_WORDS, each.hyp_end_idx + EDGE_WORDS
            if each.type in ("delete", "insert") and any(first <= at <= end for at in edges):
                own = truth[each.ref_start_idx : each.ref_end_idx]
                print(f"  at one of {len(edges)} edges: {each.type} {own} {heard[first:end]}")


if __name__ == "__main__":
    action, folder, *rest = sys.argv[1:]
    {"make": make, "transformers": with_transformers, "score": score}[action](Path(folder), *rest)
