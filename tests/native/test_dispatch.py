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
    for path in program_of(build).parent.glob("*.o"):
        name, _, matmul = path.stem.lower().partition("-")
        symbols = subprocess.check_output(["nm", "-gCj", "--defined-only", path], text=True).splitlines()
        sanitizer_data = ("__odr_asan", "DW.ref.")
        entry = f"byheart::find_{name}_matmul(int)" if matmul else f"byheart::{name}_kernels"
        assert [s for s in symbols if not s.startswith(sanitizer_data)] == [entry]
