"""Every kind of policy acts in ONNX and LiteRT as its SavedModel does."""

import json
from contextlib import closing

import numpy as np
import pytest
from helpers import last_state
from kinds import KINDS, trained

import tfq
from tfq.exporting.probes import probes
from tfq.policies.sources import open_model

FORMATS = ["onnx", "litert"]


@pytest.fixture(scope="module", params=KINDS)
def run(request, tmp_path_factory):
    return trained(request.param, tmp_path_factory.mktemp(request.param))


def rows_for(run, told):
    rows = next(probes(last_state(run.path)["observations"], told))
    count = len(next(iter(rows.values())))
    # Lists are served at other lengths than in training. The first place is always one that may be chosen.
    for name, items in told.spec.observations.along.items():
        rows[name] = np.concatenate([rows[name], rows[name][:, :3]], 1)
        rows |= {items.count: np.maximum(rows[items.count], 1)} if items.count else {}
        if name == "action_mask":
            rows[name][:, 0] = 1
    return told.spoken(rows | {"recurrent_state": np.random.default_rng(0).normal(size=(count, told.state_size))})


def spoiled(rows, told):
    """Each input in turn, with one row that a SavedModel refuses."""
    strangers = {"float32": np.inf, "string": "gold", "int64": 2**40 + 1, "float64": 0.3}
    whole_numbers = [leaf.name for leaf in told.spec.observations.leaves if leaf.kind == "box"]
    for name, (shape, dtype) in told.inputs.items():
        if dtype in strangers and not (dtype == "int64" and name in whole_numbers):
            for value in [strangers[dtype], *[np.nan] * (dtype == "float32"), *[0] * (name == "action_mask")]:
                bad = rows[name].copy()
                bad[1] = value
                yield name, rows | {name: bad}
        if shape:
            yield name, rows | {name: rows[name][..., None]}


@pytest.mark.parametrize("format", FORMATS)
def test_it_acts_and_refuses_as_the_saved_model(run, format, capfd):
    version = tfq.export(run, "base", format=format)
    assert capfd.readouterr() == ("", "")
    with closing(open_model(run.export_dir / "1")) as saved, closing(open_model(version)) as model:
        told, rows = saved.description, rows_for(run, saved.description)
        assert model.signatures.keys() == saved.signatures.keys()
        for signature in set(saved.signatures) - {"describe"}:
            wanted, given = saved.run(signature, rows), model.run(signature, rows)
            assert given.keys() - {"choice"} == wanted.keys() - {"value", "choice"}
            for name in given.keys() & wanted.keys():
                assert (given[name].shape, given[name].dtype) == (wanted[name].shape, wanted[name].dtype)
                if given[name].dtype == object and signature != "sample":
                    assert given[name].tolist() == wanted[name].tolist()
                elif signature != "sample":
                    np.testing.assert_allclose(given[name], wanted[name], rtol=1e-4, atol=1e-4)
        described = [json.loads(each.run("describe", {"ignored": [0]})["description"][0]) for each in (saved, model)]
        assert described[0] == described[1]
        for name, bad in spoiled(rows, told):
            with pytest.raises(tfq.UsageError, match=name) as refusal:
                model.run("serving_default", bad)
            with pytest.raises(tfq.UsageError) as usual:
                saved.run("serving_default", bad)
            assert str(refusal.value) == str(usual.value) or "none of its categories" in str(refusal.value)
        if padded := with_padding_of_nan(rows, told):
            wanted, given = saved.run("inspect", rows), model.run("inspect", padded)
            for name in given.keys() & wanted.keys() - {"q_values"}:
                np.testing.assert_allclose(given[name], wanted[name], rtol=1e-4, atol=1e-4)
            np.testing.assert_equal(model.run("serving_default", padded), model.run("serving_default", rows))


def with_padding_of_nan(rows, told):
    spec, spoiled = told.spec.observations, {}
    for name, items in spec.along.items():
        if name in rows and rows[name].dtype == "float32":
            spoiled[name] = rows[name].copy()
            spoiled[name][~items.present(rows, np.arange(rows[name].shape[1]))] = np.nan
    return spoiled and rows | spoiled
