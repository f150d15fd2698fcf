// Loads and stores of 1 to 16 bytes, under a predicate. A load that is off leaves its packet alone.
#pragma once

#include "tk/tile.cuh"

namespace tk {

#define TK_DEFINE_LOAD(name, space, Address, constraint)                                           \
  template <int Bytes> TK_DEVICE void load_##name(Packet &p, Address at, bool on) {                \
    u32 *w = p.words;                                                                              \
    if constexpr (Bytes == 16)                                                                     \
      asm volatile("{.reg .pred p; setp.ne.u32 p, %5, 0; @p ld." space                             \
                   ".v4.b32 {%0, %1, %2, %3}, [%4];}"                                              \
                   : "+r"(w[0]), "+r"(w[1]), "+r"(w[2]), "+r"(w[3])                                \
                   : constraint(at), "r"(u32(on))                                                  \
                   : "memory");                                                                    \
    else if constexpr (Bytes == 8)                                                                 \
      asm volatile("{.reg .pred p; setp.ne.u32 p, %3, 0; @p ld." space ".v2.b32 {%0, %1}, [%2];}"  \
                   : "+r"(w[0]), "+r"(w[1])                                                        \
                   : constraint(at), "r"(u32(on))                                                  \
                   : "memory");                                                                    \
    else                                                                                           \
      asm volatile("{.reg .pred p; setp.ne.u32 p, %2, 0; @p ld." space ".u%3 %0, [%1];}"           \
                   : "+r"(w[0])                                                                    \
                   : constraint(at), "r"(u32(on)), "n"(8 * Bytes)                                  \
                   : "memory");                                                                    \
  }

#define TK_DEFINE_STORE(name, space, Address, constraint)                                          \
  template <int Bytes> TK_DEVICE void store_##name(Address at, const Packet &p, bool on) {         \
    const u32 *w = p.words;                                                                        \
    if constexpr (Bytes == 16)                                                                     \
      asm volatile("{.reg .pred p; setp.ne.u32 p, %1, 0; @p st." space                             \
                   ".v4.b32 [%0], {%2, %3, %4, %5};}" ::constraint(at),                            \
                   "r"(u32(on)), "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3])                        \
                   : "memory");                                                                    \
    else if constexpr (Bytes == 8)                                                                 \
      asm volatile("{.reg .pred p; setp.ne.u32 p, %1, 0; @p st." space                             \
                   ".v2.b32 [%0], {%2, %3};}" ::constraint(at),                                    \
                   "r"(u32(on)), "r"(w[0]), "r"(w[1])                                              \
                   : "memory");                                                                    \
    else                                                                                           \
      asm volatile("{.reg .pred p; setp.ne.u32 p, %1, 0; @p st." space                             \
                   ".u%3 [%0], %2;}" ::constraint(at),                                             \
                   "r"(u32(on)), "r"(w[0]), "n"(8 * Bytes)                                         \
                   : "memory");                                                                    \
  }

TK_DEFINE_LOAD(global, "global", u64, "l")
TK_DEFINE_LOAD(global_once, "global.L1::no_allocate", u64, "l")
TK_DEFINE_LOAD(shared, "shared", u32, "r")
TK_DEFINE_STORE(global, "global", u64, "l")
TK_DEFINE_STORE(shared, "shared", u32, "r")
TK_DEFINE_STORE(cluster, "shared::cluster", u32, "r")

#undef TK_DEFINE_LOAD
#undef TK_DEFINE_STORE

} // namespace tk
