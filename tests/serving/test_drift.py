import numpy as np
import pandas as pd
import pytest
import requests
from gymnasium import spaces
from helpers import small
from prometheus_client.parser import text_string_to_metric_families
from served import embedded_only, serving
from toys import box

import tfq
from tfq.replay.input_sample import InputSample
from tfq.serving.drift import population_stability_index
from tfq.serving.metrics import PATH
from tfq.spaces.observation_columns import columns_of
from tfq.spaces.observations import ObservationSpec


def test_the_index_has_its_known_value():
    assert population_stability_index(np.array([0.2, 0.8]), np.array([0.5, 0.5])) == pytest.approx(0.3 * np.log(4))


def test_the_sample_depends_on_no_batch_or_resume_and_favours_later_play():
    columns = columns_of(ObservationSpec.of(spaces.Dict({"step": box(0, 1e6), "phase": box(0, 8)})))
    steps = np.arange(40_000, dtype=np.float32)[:, None]

    def sampled(pieces, favours_later):
        state = None
        for piece in np.array_split(steps, pieces):
            sample = InputSample(columns)
            sample.restore(state)
            sample.add({"step": piece, "phase": piece % 8}, favours_later)
            state = sample.state()
        return dict(zip(state["columns"], state["values"].T, strict=True))

    for favours_later, share_of_the_second_half in ((False, 1 / 2), (True, 7 / 8)):
        whole = sampled(1, favours_later)
        np.testing.assert_equal(sampled(37, favours_later), whole)
        assert (whole["step"] >= 20_000).mean() == pytest.approx(share_of_the_second_half, abs=0.02)
        np.testing.assert_allclose(np.bincount(whole["phase"].astype(int)), 250, atol=25)


def customers(rows, seed, lowest=0, pro=0.2):
    random = np.random.default_rng(seed)
    plan = np.where(random.random(rows) < pro, "pro", "basic")
    return pd.DataFrame({"Balance": random.uniform(lowest, 99, rows), "Plan": plan, "Fee": 0.7})


@embedded_only
def test_the_server_tells_which_input_has_drifted_and_forgets_old_traffic():
    table = customers(3000, 0).assign(Offer=["none", "year"] * 1500, Margin=np.arange(3000) % 3)
    observed = {"Balance": "number", "Plan": "category", "Fee": "number"}
    roles = {"observation": observed, "action": {"Offer": "category"}, "reward": "Margin"}
    run = tfq.train("bc", data=table, columns=roles, **small("bc"))
    with serving(run.export_dir) as server:

        def drift_after(rows):
            reply = requests.post(f"{server.rest}:predict", json={"inputs": rows.to_dict("list")})
            assert reply.ok, reply.text
            families = text_string_to_metric_families(requests.get(f"http://127.0.0.1:{server.rest_port}{PATH}").text)
            (family,) = (each for each in families if each.name == "tfq_input_drift")
            return {each.labels["input"]: each.value for each in family.samples}

        assert drift_after(customers(100, 1)) == {}
        assert drift_after(customers(900, 2)) == pytest.approx(dict.fromkeys(observed, 0), abs=0.03)
        for seed in range(3):
            moved = drift_after(customers(1000, seed, lowest=60))
        assert moved["Balance"] > 1 > 0.03 > max(moved["Plan"], moved["Fee"])
        for seed in range(8):
            moved = drift_after(customers(1000, seed, pro=0.6).assign(Fee=0.8))
        assert min(moved["Plan"], moved["Fee"]) > 0.25 > 0.03 > moved["Balance"]
