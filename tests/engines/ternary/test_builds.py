"""The kernels and their threads under sanitizers, and on the instruction sets that need an emulator."""

import functools
import subprocess
from pathlib import Path

import pytest

from tests.native import builds

# Optimised builds for this processor are tested through Python.
TARGETS = [target for target in builds.TARGETS if target.build != builds.RELEASE or target.emulator]


@pytest.fixture(scope="module")
def program_of(tmp_path_factory):
    @functools.cache
    def compile_driver(build):
        if build == builds.SIMDE:
            builds.require(Path("/usr/include/simde").is_dir(), "SIMDe")
        folder, flags = tmp_path_factory.mktemp(build.name), [*builds._COMMON, "-pthread", *build.flags]
        objects = [folder / f"{name}.o" for name in build.sets]
        for name, path in zip(build.sets, objects, strict=True):
            own = [f"-DBYHEART_{name}", *([] if build == builds.SIMDE else builds._SET_FLAGS[name])]
            builds.run_compiler(build.compiler, *flags, *own, "-c", builds.NATIVE / "ternary/kernels.cpp", "-o", path)
        driver = Path(__file__).with_name("driver.cpp")
        builds.run_compiler(build.compiler, *flags, *objects, driver, "-o", folder / "driver")
        return folder / "driver"

    return compile_driver


@pytest.mark.parametrize("target", TARGETS, ids=str)
def test_kernels(target, program_of):
    done = subprocess.run([*builds.command_of(target, program_of(target.build)), target.kernels], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
