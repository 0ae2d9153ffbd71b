"""What `--help` prints: a line for each common flag, and just the names of the rest."""

import textwrap
from collections.abc import Iterable, Iterator

from stretto.cli.flags.flag import Command, Flag, Group

_WIDTH = 100
_ABOUT_PEERS = (
    "llama-server's other flags and its LLAMA_ARG_ variables are known too. One that only tunes\n"
    "llama.cpp gets a notice, and one that needs a feature that this version lacks is refused."
)


def overview(commands: Iterable[Command]) -> str:
    lines = "\n".join(f"  {command.name:<10}  {command.summary}" for command in commands)
    return (
        f"usage: stretto COMMAND [FLAG...]\n\nA fast, exact LLM inference server.\n\n{lines}\n\n"
        "`stretto COMMAND --help` lists a command's flags. These print something and exit:\n"
        "  --version  --license  --cache-list  --list-devices  --completion-bash"
    )


def command_help(command: Command) -> str:
    usage = f"usage: stretto {command.name} {command.usage} [FLAG...]"
    sections = ("\n".join(_lines(each)) if each.title else _ABOUT_PEERS for each in command.groups)
    return "\n\n".join([f"{usage}\n{command.summary}; defaults are in parentheses", *sections])


def _lines(group: Group) -> Iterator[str]:
    title, explains = f"{group.title}:", any(flag.help for flag in group.flags)
    if explains:
        yield title
    for flag in group.flags:
        if flag.help:
            first, long = flag.names.split()[0], flag.long_name
            names = long if first == long else f"{first}, {long}"
            yield f"  {f'{names} {flag.words}':<34}{flag.help}"
    others = "  ".join(_brief(flag) for flag in group.flags if not flag.help)
    wrapper = textwrap.TextWrapper(
        _WIDTH, "  " if explains else f"{title} ", "  ", break_on_hyphens=False
    )
    yield from (line.replace("\xa0", " ") for line in wrapper.wrap(others))


def _brief(flag: Flag) -> str:
    name = flag.long_name.replace("--", "--[no-]") if flag.off else flag.long_name
    return "\xa0".join([name, *flag.words.split()])  # a space at which no line breaks
