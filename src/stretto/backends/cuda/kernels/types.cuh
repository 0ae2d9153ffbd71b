#pragma once

using i8 = signed char;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

using Half = u16;
using Pair = u32;  // of halves; the first is in the low bits

// One load's worth of halves
struct alignas(16) Eight {
  Pair pairs[4];
};
