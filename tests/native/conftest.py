import functools

import numpy as np
import pytest

pytest.register_assert_rewrite("tests.native.driver")

from tests.native import builds  # noqa: E402
from tests.native.driver import Driver  # noqa: E402


@pytest.fixture(scope="session")
def program_of(tmp_path_factory):
    return functools.cache(lambda build: builds.compile_driver(build, tmp_path_factory.mktemp(build.name)))


@pytest.fixture(params=builds.TARGETS, ids=str)
def target(request):
    return request.param


@pytest.fixture
def driver(target, program_of):
    driver = Driver(builds.command_of(target, program_of(target.build)))
    driver.ask("use", driver.sets.index(target.kernels))
    yield driver
    driver.stop()


@pytest.fixture(params=["reading", "decoding"])
def either(driver, request):
    """Few rows take another kernel when they are decoded."""
    driver.decoding = request.param == "decoding"


@pytest.fixture
def random():
    return np.random.default_rng(0)
