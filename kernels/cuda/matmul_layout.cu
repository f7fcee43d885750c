// Brings a matmul's operands into the forms that cuBLASLt takes, and its sums back.
#include <cstdint>

#include "kernels/cuda/kernels.hpp"
#include "kernels/cuda/matmul_operands.cuh"
#include "kernels/cuda/pieces.cuh"

namespace fp8train::cuda {
namespace {

/// A chunk is what a thread moves with one instruction.
constexpr int kChunkBytes = sizeof(uint4);
constexpr int kChunkWords = 4;
static_assert(kChunkBytes == kRowAlignment);

__device__ std::uint32_t byte_of(std::uint32_t word, int index) { return (word >> (8 * index)) & 0xffU; }

__device__ uint4 as_chunk(const std::uint32_t* words) { return {words[0], words[1], words[2], words[3]}; }

/// The chunk that starts at (row, column), with zeros for what lies outside the matrix.
template <class Element>
__device__ uint4 load_chunk(const StoredMatrix& matrix, std::int64_t row, std::int64_t column) {
  constexpr int kElements = kChunkBytes / sizeof(Element);
  constexpr int kPerWord = kElements / kChunkWords;
  if (row >= matrix.rows || column >= matrix.columns) return {};
  const Element* first = static_cast<const Element*>(matrix.data) + row * matrix.columns + column;
  const std::int64_t count = matrix.columns - column;
  if (count >= kElements && reinterpret_cast<std::uintptr_t>(first) % kChunkBytes == 0) {
    return *reinterpret_cast<const uint4*>(first);
  }
  std::uint32_t words[kChunkWords] = {};
#pragma unroll
  for (int i = 0; i < kElements; ++i) {
    if (i < count) words[i / kPerWord] |= std::uint32_t{first[i]} << (i % kPerWord * sizeof(Element) * 8);
  }
  return as_chunk(words);
}

/// A matrix of whole, aligned chunks.
struct Chunks {
  explicit Chunks(const Tensor& tensor)
      : data(tensor.data<uint4>()),
        rows(rows_of(tensor)),
        across(columns_of(tensor) * size_of(tensor.dtype()) / kChunkBytes) {}

  __host__ __device__ std::int64_t count() const { return rows * across; }

  uint4* data;
  std::int64_t rows;
  std::int64_t across;
};

template <class Element>
__global__ void __launch_bounds__(kThreads) copy_chunks(StoredMatrix from, Chunks to) {
  constexpr int kElements = kChunkBytes / sizeof(Element);
  const std::int64_t index = thread_index();
  if (index < to.count()) to.data[index] = load_chunk<Element>(from, index / to.across, index % to.across * kElements);
}

/// A thread reads one chunk and writes two.
__global__ void __launch_bounds__(kThreads) decode_chunks(StoredMatrix from, Chunks to) {
  const std::int64_t index = 2 * thread_index();
  if (index >= to.count()) return;
  const std::int64_t row = index / to.across;
  const std::int64_t column = index % to.across / 2 * kChunkBytes;
  const uint4 chunk = load_chunk<std::uint8_t>(from, row, column);
  const std::uint32_t codes[kChunkWords] = {chunk.x, chunk.y, chunk.z, chunk.w};
  const float scale = row < from.rows && column < from.columns ? from.block_scale(row, column) : 1.0F;

  std::uint32_t words[2 * kChunkWords] = {};
#pragma unroll
  for (int i = 0; i < kChunkBytes; ++i) {
    const float value = from.decode_byte(static_cast<std::uint8_t>(byte_of(codes[i / 4], i % 4))) * scale;
    words[i / 2] |= std::uint32_t{format::BF16::encode(value)} << (i % 2 * 16);
  }
  to.data[index] = as_chunk(words);
  to.data[index + 1] = as_chunk(words + kChunkWords);
}

constexpr int kTileSide = 128;
constexpr int kTileChunks = kTileSide / kChunkBytes;
static_assert(kThreads == kTileChunks * kTileSide / 4);

/// A block transposes a tile of bytes, and a thread 16 rows by 4 columns of it. Each band of 16 rows has its chunks in
/// another order, so that the threads of a warp, which read from all bands, meet in no bank.
__global__ void __launch_bounds__(kThreads)
    transpose_bytes(StoredMatrix from, std::uint8_t* to, std::int64_t to_rows, std::int64_t to_columns) {
  __shared__ uint4 tile[kTileSide][kTileChunks];
  const int thread = static_cast<int>(threadIdx.x);
  const std::int64_t tiles_down = ceil_div(to_columns, kTileSide);
  const std::int64_t top = blockIdx.x % tiles_down * kTileSide;
  const std::int64_t left = blockIdx.x / tiles_down * kTileSide;
#pragma unroll
  for (int pass = 0; pass < kTileSide * kTileChunks / kThreads; ++pass) {
    const int row = (pass * kThreads + thread) / kTileChunks;
    const int chunk = thread % kTileChunks;
    tile[row][chunk ^ (row / kChunkBytes)] =
        load_chunk<std::uint8_t>(from, top + row, left + std::int64_t{chunk} * kChunkBytes);
  }
  __syncthreads();

  const int band = thread % kTileChunks;
  const int word = thread / kTileChunks;
  Pack<format::E4M3> columns[4] = {};
#pragma unroll
  for (int i = 0; i < kChunkBytes; ++i) {
    const uint4& chunk = tile[band * kChunkBytes + i][(word / kChunkWords) ^ band];
    const std::uint32_t four = reinterpret_cast<const std::uint32_t*>(&chunk)[word % kChunkWords];
#pragma unroll
    for (int j = 0; j < 4; ++j) columns[j].word[i / 4] |= byte_of(four, j) << (i % 4 * 8);
  }
  const std::int64_t column = top + std::int64_t{band} * kChunkBytes;
#pragma unroll
  for (int j = 0; j < 4; ++j) {
    const std::int64_t row = left + std::int64_t{word} * 4 + j;
    if (row < to_rows) store(to, row * to_columns + column, count_within<kChunkBytes>(to_columns - column), columns[j]);
  }
}

__global__ void __launch_bounds__(kThreads)
    reorder(const float* from, ScaleOrder order, float* to, std::int64_t columns, std::int64_t count) {
  const std::int64_t index = thread_index();
  if (index >= count) return;
  const std::int64_t i = index / columns;
  const std::int64_t j = index % columns;
  const bool inside = i < order.rows && j < order.columns;
  to[index] = inside ? from[i * order.row_step + j / order.column_repeat * order.column_step] : 1.0F;
}

/// A thread writes one row of a tile, which is a word. A power of two's E8M0 code is its exponent's bits in FP32.
__global__ void __launch_bounds__(kThreads)
    swizzle(StoredMatrix from, bool transposed, std::uint32_t* to, std::int64_t tiles_across, std::int64_t words) {
  constexpr int kInterleaved = 4;
  const std::int64_t index = thread_index();
  if (index >= words) return;
  const std::int64_t tile = index / kMxTileRows;
  const std::int64_t place = index % kMxTileRows;
  const std::int64_t line =
      tile / tiles_across * kMxTileRows + place % kInterleaved * (kMxTileRows / kInterleaved) + place / kInterleaved;
  std::uint32_t word = 0;
#pragma unroll
  for (int i = 0; i < kMxTileBlocks; ++i) {
    const std::int64_t depth = (tile % tiles_across * kMxTileBlocks + i) * kMxBlockSize;
    const std::int64_t row = transposed ? depth : line;
    const std::int64_t column = transposed ? line : depth;
    if (row >= from.rows || column >= from.columns) continue;
    word |= static_cast<std::uint32_t>(magnitude(from.block_scale(row, column))) >> kFloatMantissaBits << (8 * i);
  }
  to[index] = word;
}

__global__ void store_factors(StoredMatrix a, StoredMatrix b, bool accumulate, float* alpha, float* beta) {
  *alpha = a.tensor_scale() * b.tensor_scale();
  *beta = accumulate ? 1.0F : 0.0F;
}

constexpr int kSumsPerThread = 8;

/// The result's rows need not be aligned, so a warp moves 32 neighbouring elements at a time.
__global__ void __launch_bounds__(kThreads) finish(const float* sums, std::int64_t stride, MatmulResult result) {
  const std::int64_t first = std::int64_t{blockIdx.x} * kThreads * kSumsPerThread + threadIdx.x;
  std::int64_t rows[kSumsPerThread];
  std::int64_t columns[kSumsPerThread];
  float values[kSumsPerThread];
  std::int64_t row = 0;
  std::int64_t column = first;
#pragma unroll
  for (int i = 0; i < kSumsPerThread; ++i, column += kThreads) {
    if (column >= result.columns) {
      row += column / result.columns;
      column %= result.columns;
    }
    rows[i] = row;
    columns[i] = column;
    values[i] = row < result.rows ? sums[row * stride + column] : 0.0F;
  }
#pragma unroll
  for (int i = 0; i < kSumsPerThread; ++i) {
    if (rows[i] < result.rows) result.write(rows[i], columns[i], values[i]);
  }
}

}  // namespace

void copy_padded(const Context& context, const Tensor& from, const Tensor& to) {
  const std::int64_t bytes = size_of(from.dtype());
  const auto kernel =
      bytes == 1 ? copy_chunks<std::uint8_t> : (bytes == 2 ? copy_chunks<std::uint16_t> : copy_chunks<std::uint32_t>);
  const Chunks chunks(to);
  launch(context, one_thread_each(chunks.count()), kernel, StoredMatrix(from), chunks);
}

void transpose_padded(const Context& context, const Tensor& from, const Tensor& to) {
  launch(context, {.grid = ceil_div(rows_of(to), kTileSide) * ceil_div(columns_of(to), kTileSide), .block = kThreads},
         transpose_bytes, StoredMatrix(from), to.data<std::uint8_t>(), rows_of(to), columns_of(to));
}

void run(const Context& context, const op::Transpose& op) {
  transpose_padded(context, op.in, op.out);
  const Tensor& scales = op.in.scales();
  const std::int64_t across = columns_of(scales);
  reorder_scales(context, scales, {.rows = across, .columns = rows_of(scales), .row_step = 1, .column_step = across},
                 op.out.scales());
}

void decode_padded(const Context& context, const Tensor& from, const Tensor& to) {
  const Chunks chunks(to);
  launch(context, one_thread_each(chunks.count() / 2), decode_chunks, StoredMatrix(from), chunks);
}

void reorder_scales(const Context& context, const Tensor& from, const ScaleOrder& order, const Tensor& to) {
  launch(context, one_thread_each(to.numel()), reorder, from.data<float>(), order, to.data<float>(), columns_of(to),
         to.numel());
}

void swizzle_scales(const Context& context, const Tensor& matrix, bool transposed, const Tensor& to) {
  const std::int64_t words = to.numel() / kMxTileBlocks;
  launch(context, one_thread_each(words), swizzle, StoredMatrix(matrix), transposed, to.data<std::uint32_t>(),
         to.size(1), words);
}

void write_factors(const Context& context, const Tensor& a, const Tensor& b, bool accumulate, const Tensor& alpha,
                   const Tensor& beta) {
  launch(context, {.grid = 1, .block = 1}, store_factors, StoredMatrix(a), StoredMatrix(b), accumulate,
         alpha.data<float>(), beta.data<float>());
}

void finish_matmul(const Context& context, const Tensor& sums, const op::Matmul& op) {
  launch(context, one_thread_each(ceil_div(op.out.numel(), kSumsPerThread)), finish, sums.data<float>(),
         columns_of(sums), MatmulResult(op));
}

}  // namespace fp8train::cuda
