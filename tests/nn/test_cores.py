import json
import os
import subprocess
import sys

import pytest
from helpers import CHILD_ENV

# A process of its own, since only the run that starts TensorFlow learns which threads are its.
SCRIPT = """
import json, os, sys, threading
import tfq

os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
done = threading.Event()
(bystander := threading.Thread(target=done.wait, daemon=True)).start()


def threads():
    return list(map(int, os.listdir("/proc/self/task")))


def bound():
    return [each for each in threads() if len(os.sched_getaffinity(each)) < 2]


settings = {"steps": 400, "learning_starts": 50, "eval_freq": 0, "threads": int(sys.argv[1])}
with tfq.start("dqn", "CartPole-v1", out="run", **settings) as training:
    during = {each for _ in training for each in bound()}
found = {"during": len(during), "ours": len(during & {os.getpid(), bystander.native_id}), "after": bound()}

with tfq.start("dqn", "CartPole-v1", out="narrowed", **settings) as training:
    for _ in training:
        for each in threads():
            os.sched_setaffinity(each, {min(os.sched_getaffinity(0))})
print(json.dumps(found | {"widened": len(threads()) - len(bound())}))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="It needs two cores of Linux")
@pytest.mark.parametrize(("threads", "binds"), [(1, True), (2, False)])
def test_only_tensorflows_threads_are_bound_and_only_during_a_run(threads, binds):
    child = subprocess.run([sys.executable, "-c", SCRIPT, str(threads)], capture_output=True, text=True, env=CHILD_ENV)
    assert child.returncode == 0, child.stderr
    found = json.loads(child.stdout)
    assert (bool(found["during"]), found["ours"], found["after"], found["widened"]) == (binds, 0, [], 0)
