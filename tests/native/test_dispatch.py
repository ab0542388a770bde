import subprocess
import sys

import pytest

from tests.native import builds


@pytest.mark.parametrize("target", [target for target in builds.TARGETS if target.emulator], ids=str)
def test_a_processor_gets_the_widest_set_that_it_has(driver, target):
    assert driver.sets[0] == target.kernels
    assert driver.sets[-1] == "portable"


@pytest.mark.skipif(sys.platform != "linux", reason="reads ELF symbols")
@pytest.mark.parametrize("build", [builds.RELEASE, builds.SANITIZED], ids=lambda build: build.name)
def test_kernels_share_no_function(program_of, build):
    """The linker keeps one copy of a shared function, and it might be that of the widest set."""
    for name in build.sets:
        command = ["nm", "-gCj", "--defined-only", program_of(build).with_name(f"{name}.o")]
        symbols = subprocess.check_output(command, text=True).splitlines()
        sanitizer_data = ("__odr_asan", "DW.ref.")
        assert [s for s in symbols if not s.startswith(sanitizer_data)] == [f"byheart::{name.lower()}_kernels"]
