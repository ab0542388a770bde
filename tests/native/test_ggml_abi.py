"""native/llamacpp/ggml_abi.h against the header and the library that llama-cpp-python installed."""

import ctypes
import re
import subprocess
import sys
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import llama_cpp
import pytest

from byheart._native import GGML_VERSION
from tests.native.builds import NATIVE, run_compiler

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs a Unix compiler")

PACKAGE = Path(llama_cpp.__file__).parent
ABI = (NATIVE / "llamacpp/ggml_abi.h").read_text()
PREFIXES = {"Type": "GGML_TYPE_", "Op": "GGML_OP_", "RopeMode": "GGML_"}


def compile_against_ggml(folder, source):
    (folder / "abi.cpp").write_text(
        f'#include "ggml.h"\n#include "llamacpp/ggml_abi.h"\nusing namespace byheart::ggml;\n{source}'
    )
    run_compiler("c++", f"-I{PACKAGE.parent / 'include'}", folder / "abi.cpp", "-o", folder / "abi")
    return folder / "abi"


@pytest.fixture(scope="module")
def ggml():
    name = "libggml-base.dylib" if sys.platform == "darwin" else "libggml-base.so"
    return ctypes.CDLL(str(PACKAGE / "lib" / name))


def test_version(ggml):
    ggml.ggml_version.restype = c_char_p
    assert ggml.ggml_version().decode() == GGML_VERSION == re.search(r'VERSION = "(.*)"', ABI)[1]


def test_fields_and_constants(tmp_path):
    """They are read from our header, so that one added there is checked too."""
    fields = re.findall(r"(\w+)(?:\[\d+\])?;", re.search(r"struct Tensor \{(.*?)\};", ABI, re.S)[1])
    enums = dict(re.findall(r"enum (\w+) : int32_t \{(.*?)\}", ABI, re.S))
    assert "op_params" in fields and enums.keys() == PREFIXES.keys()
    facts = ["sizeof(Tensor) == sizeof(ggml_tensor)", "ALL_THREADS == GGML_N_TASKS_MAX"]
    for field in fields:
        facts.append(f"offsetof(Tensor, {field}) == offsetof(ggml_tensor, {field})")
        facts.append(f"sizeof(Tensor::{field}) == sizeof(ggml_tensor::{field})")
    for enum, body in enums.items():
        for name in re.findall(r"(\w+) =", body):
            facts.append(f"int({name}) == int({PREFIXES[enum]}{name.replace('ROPE_', 'ROPE_TYPE_')})")
    compile_against_ggml(tmp_path, "".join(f"static_assert({fact});\n" for fact in facts) + "int main() {}")


class InitParams(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("buffer", c_void_p), ("no_alloc", c_bool))


READ_CUSTOM = """
#include <cstring>
#include <type_traits>
static_assert(std::is_same_v<ggml_custom_op_t, void (*)(ggml_tensor*, int, int, void*)>);
static_assert(std::is_same_v<decltype(Custom::run), void (*)(Tensor*, int, int, void*)>);
int main() {
  Tensor node;
  Custom custom;
  if (fread(&node, sizeof node, 1, stdin) != 1) return 1;
  memcpy(&custom, node.op_params, sizeof custom);
  printf("%d %zu %d %zu", node.op == CUSTOM, size_t(custom.run), custom.threads, size_t(custom.user));
}
"""


def test_custom_is_what_ggml_writes(ggml, tmp_path):
    """ggml.h does not declare that struct, so ours is laid over a node that ggml made. It is never run."""
    run, threads, user = 0x1122334455667788, 7, 0x0102030405060708
    ggml.ggml_init.restype = ggml.ggml_custom_4d.restype = c_void_p
    ggml.ggml_tensor_overhead.restype = c_size_t
    ggml.ggml_custom_4d.argtypes = [
        c_void_p,
        c_int,
        *[c_int64] * 4,
        c_void_p,
        c_int,
        c_void_p,
        c_int,
        c_void_p,
    ]
    context = c_void_p(ggml.ggml_init(InitParams(1 << 16, None, True)))
    node = ggml.ggml_custom_4d(context, 0, 1, 1, 1, 1, None, 0, run, threads, user)
    written = ctypes.string_at(node, ggml.ggml_tensor_overhead())
    ggml.ggml_free(context)
    read = subprocess.check_output([compile_against_ggml(tmp_path, READ_CUSTOM)], input=written)
    assert [int(word) for word in read.split()] == [1, run, threads, user]
