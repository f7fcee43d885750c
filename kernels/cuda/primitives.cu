// Elementwise and Reduce.
#include <algorithm>
#include <functional>
#include <numeric>

#include "kernels/cuda/kernels.hpp"
#include "kernels/cuda/pieces.cuh"
#include "kernels/cuda/reduce.cuh"

namespace fp8train::cuda {
namespace {

// ---- Elementwise

constexpr int kLast = op::kMaxRank - 1;
constexpr int kWidth = 8;

using Values = Floats<kWidth>;

/// Moves a thread's piece of the iteration space, which runs along the last dimension, from and to a tensor.
struct StridedElements {
  explicit StridedElements(const op::Strided& layout)
      : elements(layout.tensor), offset(layout.offset), strides(layout.strides) {}

  /// An absent tensor gives `scalar`.
  __device__ __forceinline__ Values read(const op::Extents& index, int count, float scalar) const {
    Values values;
    if (elements.data == nullptr) {
      values.fill_tail(0, scalar);
      return values;
    }
    if (strides[kLast] == 1) return elements.read<kWidth>(element_at(index), count);
    PlainFormats::dispatch(elements.dtype, [&]<class Format>(Format) {
      const auto* from = static_cast<const CodeOf<Format>*>(elements.data) + element_at(index);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) values[i] = i < count ? Format::decode(from[i * strides[kLast]]) : 0.0F;
    });
    return values;
  }

  __device__ __forceinline__ void write(const op::Extents& index, int count, const Values& values) const {
    PlainFormats::dispatch(elements.dtype, [&]<class Format>(Format) {
      auto* to = static_cast<CodeOf<Format>*>(elements.data) + element_at(index);
      const Pack<Format, kWidth> pack = encode<Format>(values);
      if (strides[kLast] == 1) return store(to, 0, count, pack);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        if (i < count) to[i * strides[kLast]] = pack.code(i);
      }
    });
  }

  __device__ __forceinline__ std::int64_t element_at(const op::Extents& index) const {
    std::int64_t element = offset;
#pragma unroll
    for (int d = 0; d < op::kMaxRank; ++d) element += index[d] * strides[d];
    return element;
  }

  Elements<PlainFormats> elements;
  std::int64_t offset;
  op::Extents strides;
};

/// All threads take the same branches on the function and the dtypes, so one kernel serves every combination.
__global__ void __launch_bounds__(kThreads)
    map_strided(ElementFunction function, op::Extents shape, Pieces<kWidth> pieces, StridedElements a,
                StridedElements b, float scalar, StridedElements out) {
  const Piece piece = pieces[thread_index()];
  if (piece.count == 0) return;
  op::Extents index{};
  index[kLast] = piece.column;
  std::int64_t row = piece.row;
#pragma unroll
  for (int d = kLast - 1; d >= 0; --d) {
    const std::int64_t above = row < shape[d] ? 0 : row / shape[d];
    index[d] = row - above * shape[d];
    row = above;
  }
  Values x = a.read(index, piece.count, scalar);
  const Values y = element::is_binary(function) ? b.read(index, piece.count, scalar) : Values{};
#pragma unroll
  for (int i = 0; i < kWidth; ++i) x[i] = element::evaluate(function, x[i], y[i]);
  out.write(index, piece.count, x);
}

// ---- Reduce

constexpr std::int64_t kLeastRowsPerThread = 4;
constexpr std::int64_t kMostRowsPerThread = 64;

/// A team of `across` × `down` threads reduces a band of rows in `across` columns. A block holds whole teams.
struct Teams {
  explicit Teams(const Tensor& in) : rows(in.size(1)), inner(in.size(2)), across(team_size(inner)) {
    while (across * down < kThreads && down * kLeastRowsPerThread < rows) down *= 2;
    height = down * kMostRowsPerThread;
    bands = std::max<std::int64_t>(ceil_div(rows, height), 1);
    per_band = ceil_div(inner, across);
    count = in.size(0) * bands * per_band;
  }

  std::int64_t rows;
  std::int64_t inner;
  int across;
  int down = 1;
  std::int64_t height;  ///< Of a band.
  std::int64_t bands;   ///< For each outer index.
  std::int64_t per_band;
  std::int64_t count;
};

/// `out` is [outer, bands, inner].
template <class Format>
__global__ void __launch_bounds__(kThreads)
    reduce_bands(Reduction function, Teams teams, const CodeOf<Format>* in, Elements<PlainFormats> out) {
  __shared__ double partial[kThreads];
  const std::int64_t team = thread_index() / (std::int64_t{teams.across} * teams.down);
  const std::int64_t band = team / teams.per_band;
  const std::int64_t column = team % teams.per_band * teams.across + threadIdx.x % teams.across;
  const auto depth = static_cast<int>(threadIdx.x / teams.across % teams.down);
  const bool present = team < teams.count && column < teams.inner;

  const std::int64_t top = band % teams.bands * teams.height;
  const std::int64_t end = present ? smaller(top + teams.height, teams.rows) : 0;
  const std::int64_t first = band / teams.bands * teams.rows * teams.inner + column;
  double result = element::identity(function);
#pragma unroll 4
  for (std::int64_t row = top + depth; row < end; row += teams.down) {
    result = element::combine(function, result, Format::decode(in[first + row * teams.inner]));
  }
  for (int half = teams.down / 2; half > 0; half /= 2) {
    if (depth >= half && depth < 2 * half) partial[threadIdx.x] = result;
    __syncthreads();
    if (depth < half) result = element::combine(function, result, partial[threadIdx.x + half * teams.across]);
  }
  if (present && depth == 0) out.write(band * teams.inner + column, 1, Floats<4>{{static_cast<float>(result)}});
}

}  // namespace

void run(const Context& context, const op::Elementwise& op) {
  const std::int64_t rows = std::accumulate(op.shape.begin(), op.shape.end() - 1, std::int64_t{1}, std::multiplies());
  const Pieces<kWidth> pieces(rows, op.shape[kLast]);
  launch(context, one_thread_each(pieces.size()), map_strided, op.function, op.shape, pieces, StridedElements(op.a),
         StridedElements(op.b), op.scalar, StridedElements(op.out));
}

/// A long reduction is cut into bands, whose results are reduced in turn.
void run(const Context& context, const op::Reduce& op) {
  const Teams teams(op.in);
  const Tensor results =
      teams.bands == 1 ? op.out : Tensor::empty(context.device, {op.in.size(0), teams.bands, teams.inner}, DType::F32);
  PlainFormats::dispatch(op.in.dtype(), [&]<class Format>(Format) {
    launch(context, one_thread_each(teams.count * teams.across * teams.down), reduce_bands<Format>, op.function, teams,
           op.in.data<CodeOf<Format>>(), Elements<PlainFormats>(results));
  });
  if (teams.bands > 1) run(context, op::Reduce{.function = op.function, .in = results, .out = op.out});
}

}  // namespace fp8train::cuda
