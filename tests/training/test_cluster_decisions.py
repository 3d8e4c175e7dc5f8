"""What tfq makes of clusters that one machine cannot form. Ray is replaced by the few answers that it would give."""

import sys
from types import SimpleNamespace

import pytest

import tfq
from tfq.runs.resolve import resolve
from tfq.training.ray import cluster as connection
from tfq.training.ray.cluster import Cluster

SETTINGS = resolve({"algo": "a2c", "env": "CartPole-v1", "threads": 4})


class JoinedRay:
    """Has nodes with these CPUs, and starts one more of the size of each task that is queued."""

    util = SimpleNamespace(get_node_ip_address=lambda: "127.0.0.1")

    def __init__(self, *cpus):
        self.cpus, self.queued = list(cpus), []

    def is_initialized(self):
        return True

    def get_runtime_context(self):
        return SimpleNamespace(gcs_address="127.0.0.1:6379")

    def nodes(self):
        dead = {"Alive": False, "Resources": {"CPU": 64.0}}
        return [dead, *({"Alive": True, "Resources": {"CPU": cpus} if cpus else {}} for cpus in self.cpus)]

    def remote(self, num_cpus, **_):
        return lambda _: SimpleNamespace(remote=lambda: self.queued.append(num_cpus) or num_cpus)

    def cancel(self, task):
        self.queued.remove(task)

    def autoscale(self, _):
        self.cpus.append(self.queued[0])


def cluster_of(ray, monkeypatch, address="auto"):
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setattr(connection, "time", SimpleNamespace(sleep=ray.autoscale))
    return Cluster(address, SETTINGS)


def test_a_job_has_to_fit_on_one_node(monkeypatch):
    cluster = cluster_of(JoinedRay(0, 6, 6), monkeypatch)
    assert (cluster.places_for(1), cluster.places_for(4)) == (12, 2)
    with pytest.raises(tfq.UsageError, match=r"threads=8 needs that many CPUs on one node.* has 6\."):
        cluster.places_for(8)


def test_a_head_without_cpus_is_asked_for_a_worker_and_waited_for(monkeypatch, caplog):
    ray = JoinedRay(0)
    assert cluster_of(ray, monkeypatch).places_for(4) == 1
    assert (ray.queued, "has no CPU yet" in caplog.text) == ([], True)


@pytest.mark.parametrize("address", ["auto", "127.0.0.1:6379", "localhost:6379"])
def test_the_cluster_that_was_joined_may_be_named_again(address, monkeypatch):
    assert cluster_of(JoinedRay(2), monkeypatch, address).cpus == 2


@pytest.mark.parametrize("address", ["127.0.0.1:6380", "localhost:6380"])
def test_another_cluster_than_the_one_that_was_joined_is_refused(address, monkeypatch):
    with pytest.raises(tfq.UsageError, match=r"already joined the Ray cluster at 127\.0\.0\.1:6379"):
        cluster_of(JoinedRay(2), monkeypatch, address)
