"""An ONNX, LiteRT or C file behind the signatures of a SavedModel. Nothing here imports TensorFlow."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from tfq.nn.distributions import KINDS
from tfq.policies.backends.base import Arrays, StoredModel
from tfq.policies.backends.c import compiler
from tfq.policies.checksums import check_seal, require_no_checksum_needed
from tfq.policies.export_folder import FORMATS
from tfq.policies.limits import FELL_BACK, with_fallback
from tfq.policies.metadata import DESCRIBE, DESCRIBE_INPUT, GREEDY, INSPECT, SAMPLE, VALID, Description
from tfq.policies.signatures import (
    OVERFLOW,
    action_outputs,
    by_leaf,
    details,
    in_row,
    require_sound,
    served_log_prob,
    shape_rule,
)
from tfq.replay.reward_scale import ValueUnits
from tfq.spaces.action_leaves import joined_outputs
from tfq.spaces.categories import REFUSED, Categories, numpy_dtype
from tfq.spaces.observations import MASK, STATE
from tfq.spaces.propensities import exploring
from tfq.spaces.sequence_batches import with_list_mask
from tfq.utils.errors import RunError, UsageError, import_extra
from tfq.utils.processes import PerProcess, own_generator
from tfq.utils.seeding import NumpyNoise


class Runtime(Protocol):
    metadata: str | None

    def run(self, inputs: Mapping[str, np.ndarray], outputs: Sequence[str]) -> list[np.ndarray]: ...


def runtime_of(format: str, purpose: str) -> Callable[..., Runtime]:
    """Returns the class that runs a file. It takes the content, a number of threads, and each header's content."""
    if library := FORMATS[format].library:
        import_extra(library, format, purpose)
    else:
        compiler(purpose)
    return getattr(import_module(f"tfq.policies.backends.{format}"), FORMATS[format].runtime)


class PortableModel(StoredModel):
    """The file draws no random numbers, so `sample` draws here, from the head's outputs."""

    def __init__(self, file: Path, format: str, threads: int = 1) -> None:
        self.folder, self._title = file.parent, FORMATS[format].title
        start = runtime_of(format, f"Playing {file}")
        try:
            content = file.read_bytes()
            headers = [file.with_name(name).read_bytes() for name in FORMATS[format].headers]
        except OSError as error:
            raise RunError(f"Cannot read {error.filename or file} ({error.strerror}).") from None
        is_sealed = check_seal(content, file)
        try:
            self._runtime: Runtime | None = start(content, threads, *headers)
        # The runtimes' errors share no base.
        except Exception as error:
            raise RunError(f"{file} does not load as {self._title}: {_cause(error)}") from error
        if not self._runtime.metadata:
            raise RunError(f"{file} is not a tfq export: its metadata holds no description.")
        if not is_sealed:
            require_no_checksum_needed(self._runtime.metadata, file)
        description = Description.parse(self._runtime.metadata, str(file))
        super().__init__(description)
        if description.file is None:
            raise RunError(f"The description of {file} is damaged: it names no outputs.")
        self._file = description.file
        self._random = PerProcess(own_generator)
        self._shapes = description.inputs
        self._dtypes = {name: numpy_dtype(dtype) for name, (_, dtype) in sorted(description.inputs.items())}
        self._categories = {
            leaf.name: leaf.categories for leaf in description.spec.observations.leaves if leaf.categories
        }
        self._state = [STATE] if description.state_size else []
        self._along = description.spec.observations.along
        action = [part.name for part in description.spec.actions.parts] or ["action"]
        self._head = [name for name in description.file.outputs if name not in (*action, VALID, STATE, FELL_BACK)]
        self._standing = {name: each.array for name, each in self._categories.items() if description.file.holds(each)}
        fetched = (
            list(description.file.outputs),
            [*action, VALID, *self._state, *[FELL_BACK] * bool(description.limits)],
        )
        self._fetched = [(outputs, [description.file.outputs[name]["name"] for name in outputs]) for outputs in fetched]
        self._names = {GREEDY, INSPECT, DESCRIBE, *[SAMPLE] * description.can_sample}

    def input_dtypes(self, signature: str) -> dict[str, np.dtype]:
        if self._runtime is None:
            raise UsageError("This policy has been closed. Load it again.")
        if signature not in self._names:
            raise UsageError(f'Serving signature name: "{signature}" not found in signature def')
        return {DESCRIBE_INPUT: np.dtype("float32")} if signature == DESCRIBE else self._dtypes

    def run(self, signature: str, inputs: Mapping[str, np.ndarray]) -> Arrays:
        self.input_dtypes(signature)
        if signature == DESCRIBE:
            # A server takes categories as they stand, whatever the file does.
            text = replace(self.description, file=None).to_text().encode()
            return {"description": np.array([text] * len(inputs[DESCRIBE_INPUT]), object)}
        rows = self._indexed(inputs)
        outputs = self.raw(rows, greedy=signature == GREEDY)
        if not all(valid := outputs.pop(VALID).tolist()):
            require_sound(self.description.screened(rows)[0], self.description)
            raise UsageError(OVERFLOW + in_row(valid.index(False), len(valid)))
        if signature != GREEDY:
            answer = self._sampled if signature == SAMPLE else self._inspected
            mask = with_list_mask(self.description.spec.observations, rows).get(MASK)
            fell_back = outputs.get(FELL_BACK)
            outputs = answer(outputs, mask) | {name: outputs[name] for name in self._state}
            if fell_back is not None:
                outputs = with_fallback(outputs, self.description.fallback_outputs(rows, fell_back), fell_back)
        chosen = self.description.spec.actions.categories_by_output
        return outputs | {name: _as_served(each)[outputs[name]] for name, each in chosen.items() if name in outputs}

    def raw(self, rows: Arrays, greedy: bool = False) -> Arrays:
        """The file's own outputs, for `greedy` without the head's. Categories are indices on both sides."""
        assert self._runtime
        if self._standing:
            rows = rows | {name: values[rows[name]] for name, values in self._standing.items()}
        outputs, names = self._fetched[greedy]
        try:
            results = self._runtime.run(rows, names)
        except Exception as error:
            raise RunError(f"The model failed in {self._title}: {_cause(error)}") from error
        named = dict(zip(outputs, results, strict=True))
        for name, categories in self.description.spec.actions.categories_by_output.items():
            if self._file.holds(categories):
                # Where a row is not valid, its action may be anything.
                action = np.where(named[VALID], named[name], categories.array[:1])
                named[name] = categories.codes(action, "The model's action")
        return named

    def _indexed(self, inputs: Mapping[str, np.ndarray]) -> Arrays:
        rows = {name: np.asarray(inputs[name], self._dtypes[name], order="C") for name in self._shapes}
        count = next(iter(rows.values())).shape[:1] or (1,)
        lengths: dict[str, int] = {}
        for name, (shape, _) in self._shapes.items():
            wanted = shape
            if items := self._along.get(name):
                wanted = (lengths.setdefault(items.name, max((1, *rows[name].shape[1:2]))), *shape[1:])
            if rows[name].shape != count + wanted:
                raise UsageError(f"{shape_rule(name, shape)}[{' '.join(map(str, rows[name].shape))}]")
        for name, categories in self._categories.items():
            given = rows[name]
            rows[name] = np.array(list(map(categories.find, given.ravel().tolist())), np.int64).reshape(given.shape)
            for place in np.argwhere(rows[name] == REFUSED)[:1]:
                raise UsageError(categories.refusal(given[tuple(place)], name, in_row(place[0], len(given))))
        return rows

    def _distribution(self, outputs: Arrays, mask: np.ndarray | None) -> Any:
        return KINDS[self._file.distribution].of(outputs, mask, self.description.spec.actions)

    def _inspected(self, outputs: Arrays, mask: np.ndarray | None) -> Arrays:
        if self._file.distribution not in KINDS:
            return {name: outputs[name] for name in self._head}
        return details(self._distribution(outputs, mask), None, ValueUnits())

    def _sampled(self, outputs: Arrays, mask: np.ndarray | None) -> Arrays:
        actions, epsilon = self.description.spec.actions, self.description.explore
        if epsilon:
            greedy = joined_outputs(actions.parts, outputs)["action"]
            distribution = exploring(actions, greedy, mask, epsilon)
            action = distribution.sample(len(greedy), self._random.get())
            log_prob = distribution.log_prob(action)
            drawn = by_leaf(actions, action)
        else:
            choice, log_prob = self._distribution(outputs, mask).sample_with_log_prob(NumpyNoise(self._random.get()))
            drawn, log_prob = action_outputs(actions, choice), served_log_prob(actions, log_prob)
        return drawn | {"log_prob": log_prob.astype(np.float32)}

    @cached_property
    def signatures(self) -> dict[str, Any]:
        """As a SavedModel would declare them. They are found by running each, which also warms the file up."""
        from tfq.policies.backends.protos import signature_def

        observations = self.description.spec.observations
        row = observations.stack(None, observations.placeholder())
        row |= {name: np.zeros(self.description.state_size) for name in self._state}
        example = self.description.served_inputs({name: value[None] for name, value in row.items()})
        open_ended = [*self._along], ["q_values", "probabilities"] * bool(observations.chosen)
        examples = dict.fromkeys(self._names, example) | {DESCRIBE: {DESCRIBE_INPUT: np.zeros(1, np.float32)}}
        return {name: signature_def(inputs, self.run(name, inputs), open_ended) for name, inputs in examples.items()}

    def warm_up(self) -> None:
        _ = self.signatures

    def close(self) -> None:
        self._runtime = None


def _as_served(categories: Categories) -> np.ndarray:
    """TensorFlow gives text as bytes."""
    is_text = categories.dtype == "string"
    return np.array([str(each).encode() for each in categories], object) if is_text else categories.array


def _cause(error: Exception) -> str:
    return " ".join(str(error).split())[:600]
