// Compiled once for each instruction set. It calls no inline library function: simd.h says why.
#include "kernels.h"

#include "simd/simd.h"

namespace byheart {
namespace {

#include "kv/codec.inc"
#include "kv/unpack.inc"
#include "attention/dots.inc"
#include "attention/decode.inc"
#include "attention/prefill.inc"

}  // namespace

#if defined(BYHEART_AVX512)
const Kernels avx512_kernels = {"avx512", append, seal, measure, dequantize, decode, prefill, rotate, find_avx512_matmul};
#elif defined(BYHEART_AVX2)
const Kernels avx2_kernels = {"avx2", append, seal, measure, dequantize, decode, prefill, rotate, find_avx2_matmul};
#elif defined(BYHEART_NEON)
const Kernels neon_kernels = {"neon", append, seal, measure, dequantize, decode, prefill, rotate, nullptr};
#else
const Kernels portable_kernels = {"portable", append, seal, measure, dequantize, decode, prefill, rotate, nullptr};
#endif

}  // namespace byheart
