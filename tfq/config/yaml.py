"""YAML as people save and type it. Only plain data comes out, and absurd input is refused early."""

import io
import logging
import re
import shlex
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent, ScalarEvent
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.representer import SafeRepresenter

from tfq.config.types import THOUSANDS, PerhapsThousands
from tfq.utils.errors import UsageError
from tfq.utils.files import UNDECODABLE, decoded

log = logging.getLogger(__name__)


MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 10_000
_MOST_WARNINGS = 5

# YAML 1.2 reads these as text, and the text "off" would count as true in an environment's arguments.
_WORDS = {"on": True, "yes": True, "true": True, "off": False, "no": False, "false": False}
_TAG = "tag:yaml.org,2002:"
_TYPED_KEYS = {_TAG + name for name in ("int", "float", "bool")}
_TUPLE = "!tuple"
_TYPOGRAPHY = "\u2018\u2019\u201c\u201d"

# The settings whose values go to the user's own code, so that tfq cannot know which type is meant.
UNTYPED = ("env_kwargs", "eval_env_kwargs", "wrappers", "env_wrapper")

_USUAL_WORDS = ("on", "off", "yes", "no", "null", "None", "~", "")
_USUAL_FLOAT = re.compile(r"-?(0|[1-9]\d*)?(\.(0|\d*[1-9])?)?([eE][-+]\d{1,3})?")


def is_surprising(written: str, value: Any) -> bool:
    """Whether `written` is an unusual way to write `value`, so that its author may have meant the text."""
    if isinstance(value, str):
        return value != written
    if value is None or isinstance(value, bool):
        return written not in _USUAL_WORDS and written.lower() not in ("true", "false")
    if isinstance(value, int):
        return written != str(value)
    if _USUAL_FLOAT.fullmatch(written):
        return Decimal(written) != Decimal(repr(value))
    return written not in (".inf", "-.inf", ".nan")


def described(value: Any) -> str:
    if isinstance(value, str):
        return repr(value)
    if value is None or isinstance(value, bool):
        return "null" if value is None else f"the switch {str(value).lower()}"
    return f"the number {value!r}"


def read_text(path: Path, kind: str = "settings file") -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read the {kind} {path}: {error.strerror}.") from None
    if len(raw) > MAX_BYTES:
        raise UsageError(f"{path} is over 1 MB, which is too large for a {kind}.")
    # An old code page does no harm in comments. In a value, `Document.value` reports it. DOS pads a file's end.
    return decoded(raw).rstrip("\x1a\0")


class Document:
    """Parsed YAML whose parts become values only when they are asked for."""

    def __init__(self, text: str, source: str, numbered: bool = True) -> None:
        self._text, self._source, self._numbered = text, source, numbered
        self._budget = MAX_VALUES
        self._surprises: dict[Node, Any] = {}
        with self._located():
            self.root: Node | None = _yaml().compose(self._tidied(text))
        self._constructor = _yaml().constructor

    def place(self, line: int) -> str:
        return f"{self._source}, line {line + 1}" if self._numbered else self._source

    def error(self, node: Any, problem: str) -> UsageError:
        return UsageError(f"{self.place(node.start_mark.line)}: {problem}")

    @contextmanager
    def _located(self) -> Iterator[None]:
        try:
            yield
        except MarkedYAMLError as error:
            mark = error.context_mark or error.problem_mark
            cause = ", ".join(filter(None, (error.context, error.problem))).replace("'\\t'", "TAB (indent with spaces)")
            raise UsageError(f"{self.place(mark.line)}: not valid YAML: {cause}.") from None
        except (YAMLError, AssertionError) as error:
            raise UsageError(f"{self._source}: not valid YAML: {' '.join(str(error).split())}.") from None

    def _tidied(self, text: str) -> str:
        """Editors and web pages leave tabs and no-break spaces where YAML wants spaces. Quoted values keep theirs.

        Neither ruamel.yaml nor libyaml takes them. This first pass also refuses absurd nesting, before anything
        recurses into it.
        """
        lines = re.findall(r"(\t*(?![\s#]|$))?(.*\n?)", text)
        spaced = "".join(indent + rest.replace("\t", " ").replace("\xa0", " ") for indent, rest in lines)
        tidied, depth = list(spaced), 0
        for count, event in enumerate(_yaml().parse(spaced)):
            depth += isinstance(event, CollectionStartEvent) - isinstance(event, CollectionEndEvent)
            self._require_sane(event, depth, MAX_VALUES - count)
            if isinstance(event, ScalarEvent) and event.style:
                span = slice(event.start_mark.index, event.end_mark.index)
                tidied[span] = text[span]
        return "".join(tidied)

    def _require_sane(self, node: Any, depth: int, budget: int) -> None:
        if depth > MAX_DEPTH:
            raise self.error(node, f"values nest more than {MAX_DEPTH} deep.")
        if budget < 0:
            raise self.error(node, f"this expands to more than {MAX_VALUES:,} values.")

    def _spend(self, node: Node, depth: int) -> None:
        self._budget -= 1
        self._require_sane(node, depth, self._budget)

    def entries(self, node: Node, depth: int = 0, only: Container[str] | None = None) -> dict[Any, tuple[Node, Node]]:
        """A mapping's key and value nodes, by key, with `<<` merges applied. With `only`, others may repeat."""
        if not isinstance(node, MappingNode):
            raise self.error(node, "expected lines of the form `key: value`, with a space after the colon.")
        merged: dict[Any, tuple[Node, Node]] = {}
        own: dict[Any, tuple[Node, Node]] = {}
        for key_node, value_node in node.value:
            self._spend(key_node, depth)
            if key_node.tag == _TAG + "merge":
                for part in value_node.value if isinstance(value_node, SequenceNode) else [value_node]:
                    merged = self.entries(part, depth + 1) | merged
                continue
            if not isinstance(key_node, ScalarNode):
                raise self.error(key_node, "a key must be a name.")
            key = self._scalar(key_node) if key_node.tag in _TYPED_KEYS else key_node.value
            if key in own and (only is None or key in only):
                raise self.error(key_node, f"duplicate key {key}, first set on line {own[key][0].start_mark.line + 1}.")
            own[key] = key_node, value_node
        return merged | own

    def value(self, node: Node, depth: int = 0) -> Any:
        self._spend(node, depth)
        if node.tag == _TUPLE and isinstance(node, SequenceNode):
            return tuple(self.value(item, depth + 1) for item in node.value)
        if str(node.tag).removeprefix(_TAG) not in ("map", "seq", "str", "int", "float", "bool", "null", "timestamp"):
            raise self.error(node, f"the tag {node.tag} is not supported. Settings are plain data.")
        if isinstance(node, SequenceNode):
            return [self.value(item, depth + 1) for item in node.value]
        if isinstance(node, MappingNode):
            entries = self.entries(node, depth)
            for key_node, _ in entries.values():
                self._require_decoded(key_node)
            return {key: self.value(item, depth + 1) for key, (_, item) in entries.items()}
        return self._scalar(node)

    def untyped_value(self, node: Node, typed_as: Callable[[str], str] | None = None) -> Any:
        """A value for the user's own code, with a warning for each part that may have been meant as text.

        `typed_as` turns the whole text into what a user would type, for a document that is not a file.
        """
        self._surprises = {}
        value = self.value(node)
        for part, reading in list(self._surprises.items())[:_MOST_WARNINGS]:
            start, end = self._span(part)
            written = self._text[start:end]
            quoted = '"' + written.replace("\\", "\\\\").replace('"', '\\"') + '"'
            remedy = typed_as(self._text[:start] + quoted + self._text[end:]) if typed_as else quoted
            log.warning(
                f"{self.place(part.start_mark.line)}: {written if written.isprintable() else repr(written)} is read as "
                f"{described(reading)}. To keep the text, quote it: {remedy}"
            )
        if (rest := len(self._surprises) - _MOST_WARNINGS) > 0:
            log.warning(f"{self.place(node.start_mark.line)}: the same goes for {rest:,} more.")
        return value

    def _span(self, node: Any) -> tuple[int, int]:
        """Where a plain scalar stands, without its anchor."""
        return node.end_mark.index - len(node.value), node.end_mark.index

    def _scalar(self, node: Any) -> Any:
        value = self._reading(node)
        whole = self._text[node.start_mark.index : node.end_mark.index]
        # Quotes or a tag say what is meant, and text that runs over lines is folded on purpose.
        is_plain = not (node.style or "\n" in whole or re.match(r"(&\S+\s+)?!", whole))
        if is_plain and is_surprising(self._text[slice(*self._span(node))], value):
            self._surprises[node] = value
        return value

    def _require_decoded(self, node: Any) -> str:
        if UNDECODABLE in node.value:
            raise self.error(node, "this is not UTF-8 or UTF-16 text. Save the file as UTF-8.")
        return node.value

    def _reading(self, node: Any) -> Any:
        text = self._require_decoded(node)
        if node.style is None and text[:1] and text[0] in _TYPOGRAPHY:
            raise self.error(node, f"{text} has typographic quotes. Use straight quotes, or none.")
        if node.tag in (_TAG + "str", _TAG + "timestamp"):
            return text if node.style else None if text == "None" else _WORDS.get(text.lower(), text)
        try:
            value = self._constructor.construct_object(node)
        except (ValueError, KeyError, IndexError, YAMLError):
            raise self.error(node, f"{text[:40]!r} is not a valid {str(node.tag).removeprefix(_TAG)}.") from None
        return PerhapsThousands(value) if THOUSANDS.fullmatch(text) else value


def _yaml() -> YAML:
    return YAML(typ="safe", pure=True)


def parse_value(text: str, flag: str, key: str = "") -> Any:
    """A value typed on the command line. Text that YAML would cut short, or read as a mapping, stays text."""
    if (
        text[:1] not in ("[", "{", '"', "'")
        and not text.startswith(_TUPLE)
        and not re.fullmatch(r"(!!\w+ )?[\w.+~-]*", text)
    ):
        return text
    document = Document(text, f"{flag} {key}".strip(), numbered=False)
    if document.root is None or (text[0] not in "[{!" and not isinstance(document.root, ScalarNode)):
        return text
    if flag == "--set" and key not in UNTYPED:
        return document.value(document.root)
    return document.untyped_value(document.root, lambda new: f"{flag} {shlex.quote(f'{key}={new}' if key else new)}")


def parse_assignment(text: str, flag: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise UsageError(f"{flag} takes KEY=VALUE, not {text!r}.")
    return key.strip(), parse_value(value.strip(), flag, key.strip())


class _Representer(SafeRepresenter):
    def represent_str(self, data: str) -> Any:
        is_ambiguous = data.lower() in _WORDS or data == "None" or not data.isascii() or not data.isprintable()
        return self.represent_scalar(_TAG + "str", data, style='"' if is_ambiguous else None)

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Representer.add_representer(str, _Representer.represent_str)
_Representer.add_multi_representer(str, lambda representer, text: representer.represent_str(str(text)))
_Representer.add_representer(tuple, lambda representer, items: representer.represent_sequence(_TUPLE, items))


def dump(content: dict[str, Any]) -> str:
    yaml, text = _yaml(), io.StringIO()
    yaml.Representer = _Representer
    yaml.default_flow_style, yaml.width, yaml.sort_base_mapping_type_on_output = None, 10_000, False  # type: ignore[assignment]
    yaml.dump(content, text)
    return text.getvalue()
