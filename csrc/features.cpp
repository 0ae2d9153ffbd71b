// The module that tells which kernel modules this CPU can run. It is built with no SIMD flags.
#include <nanobind/nanobind.h>

#if defined(__aarch64__) && defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#elif defined(__x86_64__) && defined(__linux__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace nb = nanobind;

// Linux lets a process use the matrix unit only once it has asked, as signals then need more stack.
[[maybe_unused]] static bool is_granted_amx() {
#if defined(__x86_64__) && defined(__linux__)
  constexpr unsigned kAmxTile = 1 << 24, kAmxInt8 = 1 << 25;
  constexpr long kRequestPermission = 0x1023, kTileData = 18;
  unsigned a, b, c, features;
  return __get_cpuid_count(7, 0, &a, &b, &c, &features) && (features & kAmxTile) &&
         (features & kAmxInt8) && syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

static nb::list instruction_sets() {
  nb::list best_first;
#if defined(__x86_64__)
  // Every CPU with AVX2 and FMA has F16C too, which not every compiler can ask about.
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  const bool vnni = avx512 && __builtin_cpu_supports("avx512vnni");
  if (vnni && is_granted_amx()) best_first.append("amx");
  if (vnni) best_first.append("avx512");
  if (avx512) best_first.append("avx512bw");
  if (avx2) best_first.append("avx2");
#elif defined(__aarch64__) && defined(__linux__)
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) best_first.append("neon");
#elif defined(__aarch64__) && defined(__APPLE__)
  best_first.append("neon");
#endif
  best_first.append("portable");
  return best_first;
}

NB_MODULE(_features, module) { module.def("instruction_sets", instruction_sets); }
