#include "zero/flat_layout.hpp"

#include "core/tensor_impl.hpp"
#include "kernels/common/config.hpp"

namespace fp8train {

std::int64_t amax_count(const FlatParameter& parameter) {
  if (parameter.amax != WeightAmax::PerTile) return parameter.amax == WeightAmax::PerTensor ? 1 : 0;
  return ceil_div(parameter.shape[0], kFp8BlockSize) * ceil_div(parameter.shape[1], kFp8BlockSize);
}

FlatLayout::FlatLayout(std::vector<FlatParameter> parameters) : parameters_(std::move(parameters)) {
  for (const FlatParameter& parameter : parameters_) {
    first_blocks_.push_back(first_blocks_.back() + ceil_div(numel_of(parameter.shape), kShardGranule));
    first_amaxes_.push_back(first_amaxes_.back() + amax_count(parameter));
  }
}

BlockRange FlatLayout::part(Partition partition) const {
  const std::int64_t share = ceil_div(blocks().size(), partition.count);
  return blocks().within({share * partition.index, share * (partition.index + 1)});
}

BlockRange FlatLayout::share_of(int parameter, BlockRange range) const {
  return blocks_of(parameter).within(range).from(first_blocks_[parameter]);
}

std::optional<Segment> FlatLayout::segment(int parameter, BlockRange range) const {
  const BlockRange share = share_of(parameter, range);
  if (share.size() == 0) return std::nullopt;
  const auto& [shape, key, amax] = parameters_[parameter];
  const std::int64_t first_element = share.begin * kShardGranule;
  return Segment{.first_block = first_blocks_[parameter] + share.begin - range.begin,
                 .blocks = share.size(),
                 .first_element = first_element,
                 .elements = std::min(share.size() * kShardGranule, numel_of(shape) - first_element),
                 .columns = shape.empty() ? 1 : shape.back(),
                 .parameter = key,
                 .amax = amax,
                 .first_amax = first_amaxes_[parameter]};
}

std::vector<Segment> FlatLayout::segments(BlockRange range) const {
  std::vector<Segment> all;
  for (int parameter = 0; parameter < size(); ++parameter) {
    if (const std::optional<Segment> one = segment(parameter, range)) all.push_back(*one);
  }
  return all;
}

}  // namespace fp8train
