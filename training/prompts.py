"""What the model is asked: a user's prompts, or tasks crossed with subjects."""

import json
import random
from pathlib import Path
from typing import Any

Messages = list[dict[str, Any]]

_HELD_OUT_EVERY, _MOST_HELD_OUT = 10, 32

_SUBJECTS = """
photosynthesis; black holes; the water cycle; vaccines; plate tectonics; evolution; electricity;
the human heart; climate change; coral reefs; gravity; DNA; the solar system; bacteria; honeybees;
rain forests; chemical reactions; the brain; sleep; earthquakes; nuclear power; migrating birds;
the Roman Empire; the French Revolution; ancient Egypt; the printing press; the Cold War; Vikings;
the Industrial Revolution; the Silk Road; medieval castles; the Moon landing; the Renaissance;
democracy; human rights; elections; the United Nations; immigration; copyright law; free speech;
inflation; the stock market; saving for retirement; starting a business; taxes; online marketing;
job interviews; working from home; leading a team; customer service; buying a house; insurance;
machine learning; the internet; databases; cloud computing; passwords; smartphones; robots;
social media; video games; electric cars; solar panels; operating systems; open source software;
jazz; classical music; oil painting; photography; Shakespeare; science fiction; film making; poetry;
architecture; ballet; fashion; museums; Greek myths; learning Spanish; English grammar; libraries;
baking bread; Italian food; coffee; healthy eating; gardening; camping; running a marathon; yoga;
football; chess; swimming; cycling; dogs; cats; raising children; friendship; weddings; stress;
Japan; Paris; the Sahara; New York; India; Brazil; Antarctica; train travel; mountain climbing;
ethics; Buddhism; happiness; memory; habits; public speaking; studying for exams; time management;
probability; prime numbers; geometry; statistics; recycling; farming; city planning; hospitals;
diabetes; first aid; the oceans; dinosaurs; sailing; airplanes; bridges; journalism; volunteering;
winter; birthdays; moving to a new city; old age; the weather; wolves; rivers; school; markets
"""
_TASKS = """
Explain {} in detail.; Tell me about {}.; What should everyone know about {}?;
Write a short story about {}.; Write an essay on {}.; Write a blog post about {}.;
List five facts about {}, and explain each.; Describe the history of {}.; Why should I study {}?;
Explain {} to a child.; What are common mistakes that people make about {}?;
Write an email to a colleague about {}.; Give me advice on {}.; Write a news article about {}.;
What are the good and the bad sides of {}?; How do I start learning about {}? Give me steps.;
Write a conversation between two friends about {}.; I am curious about {}. Where do I begin?;
What might the future of {} look like?; Write a speech about {}.; Compare {} with {other}.;
Write a long story in which a stranger discovers {}.; How does our life depend on {}?
"""
_PROGRAMS = """
sorts a list; reverses a string; finds the largest number in a list; counts the words in a file;
checks for a palindrome; computes a factorial; merges two dictionaries; does a binary search;
parses a date; removes duplicates; multiplies matrices; reads a CSV file; validates an address;
walks a tree; implements a stack; downloads a page; converts temperatures; averages some numbers;
shuffles a deck of cards; finds common divisors
"""
_CODING = """
Write a Python function that {}.; Write a JavaScript function that {}, and explain it.;
How do I write Python code that {}? Show an example.
"""


def own_prompts() -> tuple[list[Messages], list[Messages]]:
    """To train on, and to hold out. The two have no subject in common."""
    rng = random.Random(0)
    training, held_out = [], []
    for subjects, tasks in (_SUBJECTS, _TASKS), (_PROGRAMS, _CODING):
        seen, unseen = _split(_items(subjects))
        for subject in seen:
            training += [task.format(subject, other=rng.choice(seen)) for task in _items(tasks)]
        for subject in unseen:
            chosen = rng.sample(_items(tasks), 2)
            held_out += [task.format(subject, other=rng.choice(unseen)) for task in chosen]
        if subjects is _PROGRAMS:  # there are few, and code is much of what people ask for
            training += training[-len(seen) * len(_items(tasks)) :] * 4
    rng.shuffle(training)
    rng.shuffle(held_out)
    return [*map(_asked, training)], [*map(_asked, held_out[:_MOST_HELD_OUT])]


def prompts_in(path: Path) -> tuple[list[Messages], list[Messages]]:
    """Each line is a user's message, or in a .jsonl file an object with "messages"."""
    found = {}
    for number, line in enumerate(path.read_text("utf-8").splitlines(), 1):
        if not line.strip():
            continue
        try:
            found[line] = json.loads(line)["messages"] if path.suffix == ".jsonl" else _asked(line)
        except (ValueError, KeyError, TypeError):
            raise SystemExit(f'{path}:{number}: write {{"messages": [...]}} on each line') from None
    if len(prompts := list(found.values())) < 2:
        raise SystemExit(f"{path} needs two different prompts or more, since some are held out")
    random.Random(0).shuffle(prompts)
    held_out = min(max(len(prompts) // _HELD_OUT_EVERY, 1), _MOST_HELD_OUT)
    return prompts[held_out:], prompts[:held_out]


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(";")]


def _split(subjects: list[str]) -> tuple[list[str], list[str]]:
    unseen = subjects[_HELD_OUT_EVERY - 1 :: _HELD_OUT_EVERY]
    return [subject for subject in subjects if subject not in unseen], unseen


def _asked(text: str) -> Messages:
    return [{"role": "user", "content": text}]
