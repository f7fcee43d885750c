// ColumnSums and GatherRows.
#include "core/tensor_impl.hpp"
#include "kernels/cuda/kernels.hpp"
#include "kernels/cuda/pieces.cuh"

namespace fp8train::cuda {
namespace {

// ---- ColumnSums

/// A block sums a band of rows, 128 bytes of each.
constexpr int kThreadsAcross = 8;
constexpr int kThreadsDown = kThreads / kThreadsAcross;
constexpr int kRowsInFlight = 4;
/// A matrix up to this high is one band. A higher one is cut into bands, whose sums are then summed in turn.
constexpr std::int64_t kMostRowsAtOnce = 1024;
constexpr std::int64_t kBandRows = 256;

struct Bands {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t height;
  unsigned blocks_across;
};

/// Writes, or adds to, a row of `sums` for each band.
template <class Format>
__global__ void __launch_bounds__(kThreads) sum_bands(const CodeOf<Format>* in, Bands bands, float* sums, bool adds) {
  constexpr int kWidth = kPackSize<Format>;
  constexpr int kColumns = kThreadsAcross * kWidth;
  __shared__ __align__(16) float parts[kThreadsDown][kColumns];
  const std::int64_t band = blockIdx.x / bands.blocks_across;
  const std::int64_t left = std::int64_t{blockIdx.x % bands.blocks_across} * kColumns;
  const unsigned down = threadIdx.x / kThreadsAcross;
  const unsigned across = threadIdx.x % kThreadsAcross * kWidth;
  const int count = count_within<kWidth>(bands.columns - left - across);
  const std::int64_t end = smaller(bands.rows, (band + 1) * bands.height);

  Floats<kWidth> part{};
  for (std::int64_t top = band * bands.height + down; top < end; top += std::int64_t{kRowsInFlight} * kThreadsDown) {
    Pack<Format> packs[kRowsInFlight];
#pragma unroll
    for (int i = 0; i < kRowsInFlight; ++i) {
      const std::int64_t row = top + std::int64_t{i} * kThreadsDown;
      packs[i] = load<Format>(in, row * bands.columns + left + across, row < end ? count : 0);
    }
#pragma unroll
    for (const Pack<Format>& pack : packs) part += decode(pack);
  }
  encode<format::F32>(part).store_shared(&parts[down][across]);
  __syncthreads();

  if (threadIdx.x >= kColumns || left + threadIdx.x >= bands.columns) return;
  float total = 0;
  for (const auto& row : parts) total += row[threadIdx.x];
  float& sum = sums[band * bands.columns + left + threadIdx.x];
  sum = adds ? sum + total : total;
}

void launch_bands(const Context& context, const Tensor& in, std::int64_t height, const Tensor& sums, bool adds) {
  PlainFormats::dispatch(in.dtype(), [&]<class Format>(Format) {
    const std::int64_t across = ceil_div(columns_of(in), kThreadsAcross * kPackSize<Format>);
    const Bands bands{rows_of(in), columns_of(in), height, static_cast<unsigned>(across)};
    launch(context, {.grid = ceil_div(bands.rows, height) * across, .block = kThreads}, sum_bands<Format>,
           in.data<CodeOf<Format>>(), bands, sums.data<float>(), adds);
  });
}

// ---- GatherRows

constexpr int kGatherWidth = 8;

__global__ void __launch_bounds__(kThreads)
    gather_rows(Pieces<kGatherWidth> pieces, Elements<PlainFormats> table, std::int64_t rows, std::int64_t columns,
                const std::int32_t* indices, std::int64_t first_row, Elements<PlainFormats> out) {
  const Piece piece = pieces[thread_index()];
  if (piece.count == 0) return;
  const std::int64_t index = indices[piece.row] - first_row;
  if (first_row > 0 && (index < 0 || index >= rows)) return;
  auto values = table.read<kGatherWidth>(index * columns + piece.column, index >= 0 && index < rows ? piece.count : 0);
  if (index >= rows) values.fill_tail(0, from_bits(kNanBits));
  out.write(piece.first, piece.count, values);
}

}  // namespace

void run(const Context& context, const op::ColumnSums& op) {
  Tensor rows = op.in;
  while (rows_of(rows) > kMostRowsAtOnce) {
    const Tensor sums =
        Tensor::empty(context.device, {ceil_div(rows_of(rows), kBandRows), columns_of(rows)}, DType::F32);
    launch_bands(context, rows, kBandRows, sums, /*adds=*/false);
    rows = sums;
  }
  launch_bands(context, rows, kMostRowsAtOnce, op.sums, /*adds=*/true);
}

void run(const Context& context, const op::GatherRows& op) {
  const Pieces<kGatherWidth> pieces(op.indices.numel(), columns_of(op.table));
  launch(context, one_thread_each(pieces.size()), gather_rows, pieces, Elements<PlainFormats>(op.table),
         rows_of(op.table), columns_of(op.table), op.indices.data<std::int32_t>(), op.first_row,
         Elements<PlainFormats>(op.out));
}

}  // namespace fp8train::cuda
