// The operations that simd.h lists, for any processor, in plain vector extensions.
#pragma once

INLINE Floats max(Floats a, Floats b) { return a > b ? a : b; }
INLINE Floats min(Floats a, Floats b) { return a < b ? a : b; }
INLINE Ushorts dot2(Ints u8, Ints s8) {
  Ushorts a = (Ushorts)u8;
  return (a & 255) * (Ushorts)((Shorts)((Ushorts)s8 << 8) >> 8) + (a >> 8) * (Ushorts)((Shorts)s8 >> 8);
}
INLINE Floats load_halves(const void* from) {
  typedef uint16_t Halves __attribute__((vector_size(LANES * 2)));
  Words half = __builtin_convertvector(load<Halves>(from), Words);
  return (Floats)((half & 0x7fff) << 13 | (half & 0x8000) << 16) * 0x1p112f;
}
INLINE Ints round_to_ints(Floats x) { return (Ints)(x + 0x1.8p23f) - 0x4b400000; }  // for |x| < 2^22
template <bool Signed>
INLINE void store_bytes(uint8_t* to, const Ints* x) {
  for (int i = 0; i < 32; i++) to[i] = uint8_t(x[i / LANES][i % LANES]);
}
