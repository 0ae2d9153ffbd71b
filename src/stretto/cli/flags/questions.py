"""The flags that print something and exit."""

from collections.abc import Callable

from stretto.cli.flags.commands import COMMANDS
from stretto.cli.flags.flag import Command
from stretto.cli.flags.help import command_help, overview
from stretto.core.errors import StrettoError
from stretto.core.version import BUILD

_COMPLETION = """\
_stretto() {{
    local word=${{COMP_WORDS[COMP_CWORD]}} choices=
    if ((COMP_CWORD == 1)); then
        choices="{commands}"
    elif [[ $word == -* ]]; then
        case ${{COMP_WORDS[1]}} in
{cases}
        esac
    fi
    COMPREPLY=($(compgen -W "$choices" -- "$word"))
}}
complete -o default -F _stretto stretto"""


def answer_question(word: str, command: Command | None) -> None:
    """Exits, if the word is one."""
    if word in ("-h", "--help", "--usage"):
        print(command_help(command) if command else overview(COMMANDS.values()))
    elif answer := _ANSWERS.get(word.replace("_", "-")):
        print(answer())
    else:
        return
    raise SystemExit(0)


def _cached_models() -> str:
    """Each as the flags that name it."""
    from shlex import join

    from stretto.weights.inventory import hub_models, own_models

    lines = [join(["-hf", repository, "-hff", file]) for repository, file in hub_models()]
    lines += [join(["-m", str(path)]) for path in own_models()]
    return "\n".join([f"models in the caches: {len(lines)}", *lines])


def _devices() -> str:
    from stretto.backends.cuda.finding import cards
    from stretto.core.display import in_units
    from stretto.core.machine import cpu_name

    try:
        gpus = [f"{card.device}: {card.name}, {in_units(card.memory)}" for card in cards()]
    except StrettoError as error:
        gpus = [f"no GPU: {error}"]
    return "\n".join([f"cpu: {cpu_name()}", *gpus])


def _bash_completion() -> str:
    def case(command: Command) -> str:
        honoured = (flag for flag in command.flags if flag.key or flag.stands_for)
        names = " ".join(f"{flag.names} {flag.off}".strip() for flag in honoured)
        return f'            {command.name}) choices="--help {names}" ;;'

    cases = "\n".join(map(case, COMMANDS.values()))
    return _COMPLETION.format(commands=" ".join(COMMANDS), cases=cases)


_ANSWERS: dict[str, Callable[[], str]] = {
    "--version": lambda: BUILD,
    "--license": lambda: "Stretto is under the MIT License; its dependencies have their own.",
    "--cache-list": _cached_models,
    "-cl": _cached_models,
    "--list-devices": _devices,
    "--completion-bash": _bash_completion,
}
