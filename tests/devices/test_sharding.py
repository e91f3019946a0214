import json
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest

from tests.devices import workload


@pytest.fixture(scope="module")
def on_one_device():
    return workload.results(np.asarray)


def run_together(*commands):
    started = [
        subprocess.Popen(
            [sys.executable, workload.__file__, *command.split()],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for command in commands
    ]
    try:
        outputs = [process.communicate(timeout=400)[0] for process in started]
    finally:
        for process in started:
            process.kill()
    assert [process.returncode for process in started] == [0] * len(started), outputs
    return [
        json.loads(next(line for line in output.splitlines() if line.startswith("{"))) for output in outputs
    ]


def assert_same(found, wanted):
    np.testing.assert_allclose(found["bracket"], wanted["bracket"], rtol=2e-3)
    np.testing.assert_allclose(found["bound"], wanted["bound"], rtol=1e-5)
    np.testing.assert_allclose(found["joint"], wanted["joint"], rtol=1e-3)
    assert found["picks"] == wanted["picks"]


def test_four_devices_give_the_one_device_result(on_one_device):
    assert jax.device_count("cpu") == 4
    assert_same(workload.results(workload.sharded(jax.sharding.AxisType.Explicit)), on_one_device)


def test_two_processes_give_the_one_device_result(on_one_device):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    for found in run_together(f"{port} 0", f"{port} 1"):
        assert found["devices"] == 2
        assert_same(found, on_one_device)
