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
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_origin

import click
import settings_reference

import tfq
from tfq import parts
from tfq.api.record import Recording
from tfq.cli.main import main as command_line
from tfq.evaluation.checks.findings import Findings
from tfq.evaluation.score import Score
from tfq.experiments.compare.results import BaselineScore, Comparison, GroupScore, Pair
from tfq.experiments.plot import Plot
from tfq.experiments.seeds import Runs
from tfq.experiments.tuning.results import Finalist, Tuning
from tfq.training.results import Report

FOLDER = Path(__file__).parent.parent / "docs/reference"
NOTICE = "<!-- tools/reference.py writes this page from the code. Do not edit it. -->"

COMMANDS_INTRODUCTION = """\
`tfq COMMAND --help` prints the same text. Most commands are also a [Python function](api.md). A SOURCE is
[anything that names a policy](policies.md#sources), and [Runs](runs.md#output-and-exit-codes) lists the exit codes."""
API_INTRODUCTION = """\
These are all the public names of `tfq`, and the results that they return. [Your objects in Python](python-objects.md)
says how the functions treat what you pass, and [Using tfq from Python](../guides/python.md) has examples."""
PARTS_INTRODUCTION = """\
These are the parts from which a [custom algorithm](../guides/custom-algorithm.md) is built. Importing them loads
TensorFlow. [The algorithm interface](algorithm-interface.md) says how they fit together."""

# Users get these from a call, and never construct them.
RESULTS = [tfq.TrainedRun, Runs, tfq.Training, Report, tfq.LoadedPolicy, tfq.Evaluation, tfq.Estimate, Score, Findings]
RESULTS += [Recording, Comparison, GroupScore, Pair, BaselineScore, Plot, Tuning, Finalist]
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
    lines += ["| " + " | ".join(row) + " |" for row in rows]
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
    return str(option.default) if option.show_default else ""


def option_row(option: click.Option, context: click.Context) -> list[str]:
    metavar = "CHOICE" if isinstance(option.type, click.Choice) else option.make_metavar(context).removesuffix(" RANGE")
    value = "" if option.is_flag else f" {metavar}"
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


class Docstring(NamedTuple):
    """A docstring in Google's style."""

    prose: str
    names: dict[str, str]  # the entries of `Args:` or `Attributes:`
    returns: str
    raises: dict[str, str]


def on_one_line(text: str) -> str:
    return " ".join(text.split())


def docstring_of(thing: Any) -> Docstring:
    # A class would inherit its base's, and a dataclass or a named tuple gets its signature for one.
    text = inspect.cleandoc(thing.__doc__ or "") if inspect.isclass(thing) else inspect.getdoc(thing)
    if not text or re.match(r"\w+\(", text):
        raise SystemExit(f"Give {thing} a docstring.")
    prose, *rest = re.split(r"\n+(Args|Attributes|Returns|Raises):\n", text)
    sections = dict(zip(rest[::2], rest[1::2], strict=True))

    def entries(title: str) -> dict[str, str]:
        found = re.findall(r"(?ms)^    \**(\w+): (.*?)(?=^    \S|\Z)", sections.get(title, ""))
        return {name: on_one_line(meaning) for name, meaning in found}

    returns = on_one_line(sections.get("Returns", ""))
    return Docstring(prose, entries("Args") | entries("Attributes"), returns, entries("Raises"))


def ending_of(docstring: Docstring) -> Iterator[str]:
    if docstring.returns:
        yield f"**Returns:** {docstring.returns}"
    for error, cause in docstring.raises.items():
        yield f"**Raises `{error}`:** {cause}"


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
        is_plain = not callable(each.default) and not repr(each.default).startswith("<")
        default = repr(each.default).replace("'", '"') if is_plain else "..."
        words.append(stars + each.name + ("" if each.default is each.empty else f"={default}"))
    return f"{name}({', '.join(words)})"


def code_block(call: str) -> str:
    # It is no valid Python, so it gets no language, and formatters leave it alone.
    return f"```\n{textwrap.fill(call, 100, subsequent_indent='    ', break_on_hyphens=False)}\n```"


def member_table(kind: type, names: Iterable[str]) -> Iterator[str]:
    rows = []
    for name in names:
        member = getattr(kind, name)
        docstring = docstring_of(member)
        arguments = (f"`{each}`: {meaning}" for each, meaning in docstring.names.items())
        form = call_form(name, member) if inspect.isfunction(member) else name
        rows.append([f"`{form}`", " ".join([on_one_line(docstring.prose), *arguments, *ending_of(docstring)])])
    if rows:
        yield table("Member | Meaning", rows)


def public_members(kind: type) -> list[str]:
    own = (each for base in kind.__mro__ if base.__module__.startswith("tfq") for each in vars(base).items())
    names = (name for name, member in own if inspect.isfunction(member) or isinstance(member, property))
    return [name for name in dict.fromkeys(names) if not name.startswith("_")]


def is_error(thing: Any) -> bool:
    return inspect.isclass(thing) and issubclass(thing, BaseException)


def api_entry(thing: Any) -> Iterator[str]:
    name = f"tfq.{thing.__name__}" if thing.__name__ in tfq.__all__ else thing.__name__
    docstring = docstring_of(thing)
    is_called = thing not in RESULTS and not is_error(thing)
    yield f"### `{name}`"
    if is_called:
        yield code_block(call_form(name, thing))
    yield docstring.prose
    expected = parameters(thing) if is_called or dataclasses.is_dataclass(thing) else []
    if missing := [each.name for each in expected if each.name not in docstring.names]:
        raise SystemExit(f"The docstring of {name} does not describe {', '.join(missing)}.")
    if docstring.names:
        rows = ([f"`{each}`", meaning] for each, meaning in docstring.names.items())
        yield table(f"{'Argument' if is_called else 'Attribute'} | Meaning", rows)
    yield from ending_of(docstring)
    if is_error(thing):
        yield f"It is a subclass of {settings_reference.listed(f'`{base.__name__}`' for base in thing.__bases__)}."
    elif inspect.isclass(thing):
        yield from member_table(thing, public_members(thing))


def api_page() -> Iterator[str]:
    yield f"# Python API\n\n{NOTICE}\n\n{API_INTRODUCTION}"
    public = [getattr(tfq, name) for name in sorted(tfq.__all__) if name != "__version__"]
    others = [each for each in public if inspect.isclass(each) and each not in RESULTS]
    sections = {
        "Functions": [each for each in public if not inspect.isclass(each)],
        "Results": RESULTS,
        "Parts for your own loop": [each for each in others if not is_error(each)],
        "Errors": [each for each in others if is_error(each)],
    }
    for title, things in sections.items():
        yield f"## {title}"
        for thing in things:
            yield from api_entry(thing)
    yield "## The version\n\n`tfq.__version__` is the installed release, as text."


def part_entry(name: str) -> Iterator[str]:
    thing = getattr(parts, name)
    yield f"## `{name}`"
    if get_origin(thing) is Annotated:
        yield f"This is the type of a setting that is {settings_reference.type_in_words(thing)}."
        return
    yield code_block(call_form(f"parts.{name}", thing))
    yield docstring_of(thing).prose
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
