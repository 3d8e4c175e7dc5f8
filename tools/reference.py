"""Writes the generated pages of docs/reference: the commands, the public names and the settings.

python tools/reference.py            # `make reference`
python tools/reference.py --check    # fails if a page is stale, as `make docs` does
"""

import argparse
import dataclasses
import inspect
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, get_origin

import click
import settings_reference

import tfq
from tfq import parts
from tfq.cli.main import main as command_line

FOLDER = Path(__file__).parent.parent / "docs/reference"
NOTICE = "<!-- tools/reference.py writes this page from the code. Do not edit it. -->"

COMMANDS_INTRODUCTION = """\
`tfq COMMAND --help` prints the same text. Most commands are also a [Python function](api.md). A SOURCE is
[anything that names a policy](policies.md#sources), and [Runs](runs.md#output-and-exit-codes) lists the exit codes."""
API_INTRODUCTION = """\
These are all the public names of `tfq`. [Objects and results](python-objects.md) says how the functions treat your
objects, and the guide to [using tfq from Python](../guides/python.md) has examples."""
PARTS_INTRODUCTION = """\
These are the parts from which a [custom algorithm](../guides/custom-algorithm.md) is built. Importing them loads
TensorFlow. [The algorithm interface](algorithm-interface.md) says how they fit together."""

# Users get these from a call, and never construct them.
RESULTS = {"Estimate", "Evaluation", "LoadedPolicy", "TrainedRun", "Training"}
# tfq uses the parts itself, so they have more members than it promises to keep. These are the promised methods.
PART_METHODS = {
    "A2CLearner": "value_loss policy_loss",
    "ActionValues": "greedy value_of",
    "Adam": "step",
    "Categorical": "greedy sample_with_log_prob log_prob entropy",
    "DQNLearner": "value_loss",
    "Gaussian": "greedy sample_with_log_prob log_prob entropy",
    "Learner": "prepare update td_errors noise",
    "Network": "clone",
    "PPOLearner": "value_loss policy_loss",
    "Policy": "step",
    "ReplayAlgorithm": "learner refuses explorer",
    "RolloutAlgorithm": "learner refuses explorer",
    "SACLearner": "value_loss policy_loss",
    "SquashedGaussian": "greedy sample_with_log_prob",
    "TD3Learner": "value_loss policy_loss",
}


def table(header: str, rows: Iterable[Iterable[str]]) -> str:
    lines = [f"| {header} |", "|---" * (header.count("|") + 1) + "|"]
    lines += ["| " + " | ".join(cell.replace("|", "&#124;") for cell in row) + " |" for row in rows]
    return "\n".join(lines)


def with_code_marked(text: str) -> str:
    """Puts options and `module:name` forms in backticks, which the plain text of `--help` does without."""
    return re.sub(r"(?<![`\w])(--[a-z-]+|module:[\w-]+|(?:http|grpc)://[\w:/]+)", r"`\1`", text)


def option_meaning(option: click.Option) -> str:
    text = with_code_marked((option.help or "").partition("[default:")[0].strip())
    if isinstance(option.type, click.Choice):
        text += " It is " + settings_reference.listed((f"`{each}`" for each in option.type.choices), "or") + "."
    return text.strip()


def option_default(option: click.Option) -> str:
    if option.required:
        return "required"
    if described := re.search(r"\[default: (.*)\]", option.help or ""):
        return with_code_marked(described[1])
    return f"`{option.default}`" if option.show_default else ""


def option_row(option: click.Option, context: click.Context) -> list[str]:
    value = "" if option.is_flag else " " + re.sub(r"\|.*\]", "]", option.make_metavar(context)).removesuffix(" RANGE")
    if isinstance(option.type, click.Choice):
        value = " CHOICE"
    first, *aliases = option.opts
    meaning = option_meaning(option)
    if option.multiple:
        meaning += " It may be repeated."
    if aliases:
        meaning += " It is also spelt " + settings_reference.listed((f"`{each}`" for each in aliases), "or") + "."
    return [f"`{first}{value}`", meaning, option_default(option)]


def commands_page() -> Iterator[str]:
    yield f"# Commands\n\n{NOTICE}\n\n{COMMANDS_INTRODUCTION}"
    commands = command_line.commands
    yield table(
        "Command | Purpose",
        ([f"[`tfq {name}`](#tfq-{name})", each.get_short_help_str(200)] for name, each in commands.items()),
    )
    for name, command in commands.items():
        context = click.Context(command)
        yield f"## `tfq {name}`"
        yield f"```\ntfq {name} {' '.join(command.collect_usage_pieces(context))}\n```"
        yield with_code_marked(inspect.cleandoc(command.help or ""))
        options = [each for each in command.params if isinstance(each, click.Option)]
        yield table("Option | Meaning | Default", (option_row(each, context) for each in options))


def split_docstring(thing: Any) -> tuple[str, dict[str, str]]:
    """Returns a docstring's prose, and the entries of its section `Args:` or `Attributes:` by name."""
    prose, *sections = re.split(r"\n+(?:Args|Attributes):\n", inspect.getdoc(thing) or "")
    entries = re.findall(r"(?ms)^    \**(\w+): (.*?)(?=^    \S|\Z)", "\n".join(sections))
    return prose, {name: " ".join(text.split()) for name, text in entries}


def parameters(thing: Any) -> list[inspect.Parameter]:
    found = inspect.signature(thing).parameters.values()
    # A field that is left out of a dataclass's text is tfq's own bookkeeping.
    fields = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()
    hidden = {"self", *(each.name for each in fields if not each.repr)}
    return [each for each in found if each.name not in hidden]


def call_form(name: str, thing: Any) -> str:
    """Returns the call with its arguments and defaults. Types are left out, since most are long unions."""
    words: list[str] = []
    for each in parameters(thing):
        stars = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**"}.get(each.kind.name, "")
        if each.kind is each.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        default = getattr(each.default, "__qualname__", None) or repr(each.default).replace("'", '"')
        words.append(stars + each.name + ("" if each.default is each.empty else f"={default}"))
    return f"{name}({', '.join(words)})"


def code_block(call: str) -> str:
    # It is no valid Python, so it gets no language, and formatters leave it alone.
    return f"```\n{textwrap.fill(call, 100, subsequent_indent='    ', break_on_hyphens=False)}\n```"


def argument_table(name: str, thing: Any, described: Mapping[str, str]) -> str:
    """Describes each argument by the docstring, or else by the help of the option with the same name."""
    command = command_line.commands.get("train" if name == "start" else name)
    options = {each.name: each for each in command.params if isinstance(each, click.Option)} if command else {}
    rows = []
    for each in parameters(thing):
        meaning = described.get(each.name)
        if meaning is None and (option := options.get(each.name)):
            meaning = re.sub(r"`--([a-z-]+)`", lambda flag: f"`{flag[1].replace('-', '_')}`", option_meaning(option))
            if each.default is None and (default := option_default(option)):
                meaning += f" The default is {default}."
        if not meaning:
            raise SystemExit(f"Describe `{each.name}` under `Args:` in the docstring of tfq.{name}.")
        rows.append([f"`{each.name}`", meaning])
    return table("Argument | Meaning", rows)


def member_table(kind: type, names: Iterable[str]) -> Iterator[str]:
    rows = []
    for name in names:
        member = getattr(kind, name)
        form = call_form(name, member) if inspect.isfunction(member) else name
        if not (prose := split_docstring(member)[0]):
            raise SystemExit(f"Give {kind.__name__}.{name} a docstring.")
        rows.append([f"`{form}`", " ".join(prose.split())])
    if rows:
        yield table("Member | Meaning", rows)


def public_members(kind: type) -> list[str]:
    own = (each for base in kind.__mro__ if base.__module__.startswith("tfq") for each in vars(base).items())
    names = (name for name, member in own if inspect.isfunction(member) or isinstance(member, property))
    return [name for name in dict.fromkeys(names) if not name.startswith("_")]


def api_entry(name: str) -> Iterator[str]:
    thing = getattr(tfq, name)
    prose, described = split_docstring(thing)
    is_error = inspect.isclass(thing) and issubclass(thing, BaseException)
    has_arguments = not (is_error or name in RESULTS)
    yield f"### `tfq.{name}`"
    if has_arguments:
        yield code_block(call_form(f"tfq.{name}", thing))
    yield prose
    if is_error:
        yield f"It is a subclass of {settings_reference.listed(f'`{base.__name__}`' for base in thing.__bases__)}."
    elif has_arguments:
        yield argument_table(name, thing, described)
    elif described:
        yield table("Attribute | Meaning", ([f"`{key}`", text] for key, text in described.items()))
    elif dataclasses.is_dataclass(thing):
        raise SystemExit(f"Describe the fields of tfq.{name} under `Attributes:` in its docstring.")
    if inspect.isclass(thing) and not is_error:
        yield from member_table(thing, public_members(thing))


def api_page() -> Iterator[str]:
    yield f"# Python API\n\n{NOTICE}\n\n{API_INTRODUCTION}"
    sections: dict[str, list[str]] = {"Functions": [], "Classes": [], "Errors": []}
    for name in sorted(set(tfq.__all__) - {"__version__"}):
        thing = getattr(tfq, name)
        if not inspect.isclass(thing):
            sections["Functions"].append(name)
        else:
            sections["Errors" if issubclass(thing, BaseException) else "Classes"].append(name)
    for title, names in sections.items():
        yield f"## {title}"
        for name in names:
            yield from api_entry(name)
    yield "## The version\n\n`tfq.__version__` is the installed release, as text."


def part_entry(name: str) -> Iterator[str]:
    thing = getattr(parts, name)
    yield f"## `{name}`"
    if get_origin(thing) is Annotated:
        yield f"This is the type of a setting that is {settings_reference.type_in_words(thing)}."
        return
    if not thing.__doc__:
        raise SystemExit(f"Give tfq.parts.{name} a docstring.")
    yield code_block(call_form(f"parts.{name}", thing))
    yield inspect.cleandoc(thing.__doc__)
    yield from member_table(thing, PART_METHODS.get(name, "").split())


def parts_page() -> Iterator[str]:
    yield f"# `tfq.parts`\n\n{NOTICE}\n\n{PARTS_INTRODUCTION}"
    for name in sorted(parts.__all__, key=lambda name: (name.islower(), name.lower())):
        yield from part_entry(name)


def pages() -> dict[Path, str]:
    writers = {"commands.md": commands_page, "api.md": api_page, "parts.md": parts_page}
    texts = {FOLDER / name: "\n\n".join(write()) + "\n" for name, write in writers.items()}
    return texts | {settings_reference.PAGE: settings_reference.page()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--check", action="store_true", help="Write nothing, and fail if a page is stale.")
    is_check = parser.parse_args().check
    stale = {path: text for path, text in pages().items() if not path.exists() or path.read_text("utf-8") != text}
    if is_check and stale:
        sys.exit(f"Out of date in docs/reference: {', '.join(path.name for path in stale)}. Run `make reference`.")
    for path, text in stale.items():
        path.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
