// The operations that simd.h lists, for NEON with dot products.
#pragma once

#define HAS_DOT4
INLINE Floats max(Floats a, Floats b) { return vmaxq_f32(a, b); }
INLINE Floats min(Floats a, Floats b) { return vminq_f32(a, b); }
INLINE Floats load_halves(const void* from) { return vcvt_f32_f16(load<float16x4_t>(from)); }
INLINE Ints round_to_ints(Floats x) { return vcvtnq_s32_f32(x); }
template <bool Signed>
INLINE void store_bytes(uint8_t* to, const Ints* x) {
  auto low_halves = [](Ints a, Ints b) { return (uint8x16_t)vuzp1q_u16((uint16x8_t)a, (uint16x8_t)b); };
  store(to, vuzp1q_u8(low_halves(x[0], x[1]), low_halves(x[2], x[3])));
  store(to + 16, vuzp1q_u8(low_halves(x[4], x[5]), low_halves(x[6], x[7])));
}
