// The twins of the wrappers in kernels/cuda/wgmma.cuh, from the layouts in the PTX manual. A matmul reads shared memory
// and writes its sums only when its thread waits for it.
#include "kernels/cuda/wgmma.cuh"

#include <array>
#include <functional>
#include <utility>
#include <vector>

#include "emulator/machine.hpp"
#include "emulator/warp.hpp"

extern uint3 threadIdx;  // NOLINT(readability-identifier-naming): the name is CUDA's.

namespace fp8train::cuda::wgmma {
namespace {

using emulator::kLanes;

constexpr int kDepth = 16;
constexpr std::size_t kGroupBytes = std::size_t{8} * kRowBytes;

using Line = std::array<float, kDepth>;
/// The rows of the left operand of which a thread holds sums.
using TwoRows = std::array<Line, 2>;

struct Queue {
  bool open = false;  ///< Between begin() and commit().
  std::vector<std::function<void()>> matmuls;
};

Queue& own_queue() {
  static std::array<Queue, kThreads> queues;
  return queues.at(threadIdx.x);
}

/// The hardware swizzles by the bits of the address.
template <class Format>
float element(const void* operand, int row, int column) {
  const std::byte* plain = static_cast<const std::byte*>(operand) + (row * kRowBytes + column * 2);
  const auto address = reinterpret_cast<std::uintptr_t>(plain);
  const auto shift = static_cast<std::ptrdiff_t>((address ^ (address / kRowBytes % 8 * 16)) - address);
  return Format::decode(*reinterpret_cast<const std::uint16_t*>(plain + shift));
}

void require_operand(const void* operand, int rows) {
  const std::size_t offset = reinterpret_cast<std::uintptr_t>(operand) % kGroupBytes;
  if (offset >= kRowBytes || offset % (std::size_t{2} * kDepth) != 0) emulator::fault("a wgmma operand is misaligned");
  emulator::require_shared(static_cast<const std::byte*>(operand) - offset, rows / 8 * kGroupBytes, kGroupBytes);
}

void start(std::function<void()> matmul) {
  if (!is_available()) emulator::fault("this GPU has no wgmma");
  if (!own_queue().open) emulator::fault("a wgmma has no fence before it");
  own_queue().matmuls.push_back(std::move(matmul));
}

/// right(column, k) gives the right operand.
template <class Right>
void multiply(ptx::Sums* sums, bool adds, const TwoRows& left, const Right& right) {
  for (int i = 0; i < 2 * kParts; ++i) {
    Line column;
    for (int k = 0; k < kDepth; ++k) column[k] = right(i / 2 * 8 + emulator::lane() % 4 * 2 + i % 2, k);
    for (int half = 0; half < 2; ++half) {
      float& sum = sums[i / 2].value[2 * half + i % 2];
      if (!adds) sum = 0;
      for (int k = 0; k < kDepth; ++k) sum += left[half][k] * column[k];
    }
  }
}

}  // namespace

bool is_available() { return emulator::current_gpu().capability == 90; }

template <class Format, bool Adds>
void start_matmul(ptx::Sums* sums, const void* a, const void* b) {
  require_operand(a, kSide);
  require_operand(b, kSide);
  start([=] {
    const int row = static_cast<int>(threadIdx.x) / kLanes * 16 + emulator::lane() / 4;
    TwoRows left;
    for (int i = 0; i < 2 * kDepth; ++i)
      left[i / kDepth][i % kDepth] = element<Format>(a, row + i / kDepth * 8, i % kDepth);
    multiply(sums, Adds, left, [&](int column, int k) { return element<Format>(b, column, k); });
  });
}

template <class Format>
void start_matmul(ptx::Sums* sums, const ptx::Matrices& a, const void* b) {
  require_operand(b, kDepth);
  const auto left = emulator::warp_collective<TwoRows>("wgmma", a, [](const auto& in, auto& out) {
    for (int lane = 0; lane < kLanes; ++lane) {
      for (int i = 0; i < 2 * kDepth; ++i) {
        const int k = i % kDepth;
        const std::uint32_t pair = in[lane / 4 * 4 + k % 8 / 2].part[k / 8 * 2 + i / kDepth];
        out[lane][i / kDepth][k] = Format::decode(static_cast<std::uint16_t>(pair >> (k % 2 * 16)));
      }
    }
  });
  start([=] { multiply(sums, true, left, [&](int column, int k) { return element<Format>(b, k, column); }); });
}

void publish_shared() {}

void begin() { own_queue().open = true; }

void commit() { own_queue().open = false; }

void wait() {
  if (own_queue().open) emulator::fault("it waits for wgmma that it has not committed");
  for (const auto& matmul : std::exchange(own_queue().matmuls, {})) matmul();
}

template void start_matmul<format::BF16, false>(ptx::Sums*, const void*, const void*);
template void start_matmul<format::BF16, true>(ptx::Sums*, const void*, const void*);
template void start_matmul<format::F16, false>(ptx::Sums*, const void*, const void*);
template void start_matmul<format::F16, true>(ptx::Sums*, const void*, const void*);
template void start_matmul<format::BF16>(ptx::Sums*, const ptx::Matrices&, const void*);
template void start_matmul<format::F16>(ptx::Sums*, const ptx::Matrices&, const void*);

}  // namespace fp8train::cuda::wgmma
