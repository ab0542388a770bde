"""The kernels compile for real GPUs, and decoding's inner loop keeps its shape. This needs no GPU."""

import json
import os
import subprocess
import sys

import pytest

pytest.importorskip("triton")

DECODING = ["90,default,128,1,0", "80,default,128,1,0"]
READING = "90,mixed,64,30,50"
CODES = 2 * 64 * 128 // 32  # of a page, for each thread of its warp


@pytest.fixture(scope="module")
def reports(tmp_path_factory, pytestconfig):
    environment = {**os.environ, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path_factory.mktemp("triton"))}
    command = [sys.executable, "-m", "tests.engines.device.ahead_of_time", *DECODING, READING]
    return json.loads(subprocess.check_output(command, env=environment, cwd=pytestconfig.rootpath))


@pytest.mark.parametrize("case", DECODING)
def test_decoding_unpacks_in_registers_and_multiplies_on_tensor_cores(reports, case):
    page = reports[case]["sweep"]["page"]
    assert not reports[case]["sweep"]["flushes"]  # codes are read as subnormal numbers
    assert page["HMMA"] >= 64
    assert page["LDG"] <= 45  # 36 bring every code once
    assert page.get("LDL", 0) + page.get("STL", 0) < 10  # spills
    assert page["STS"] + page["SHFL"] < 50  # to move the codes between threads takes over 100 more
    assert sum(page.values()) < 3.2 * CODES


def test_every_kernel_fits_the_smallest_shared_memory_of_these_gpus(reports):
    assert len(reports) == 3
    assert max(kernel["shared"] for step in reports.values() for kernel in step.values()) <= 99 * 1024
