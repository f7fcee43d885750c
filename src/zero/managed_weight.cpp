#include "zero/managed_weight.hpp"

#include <algorithm>
#include <cmath>

#include "backend/backend.hpp"
#include "core/check.hpp"
#include "nn/name_pattern.hpp"
#include "nn/parameter_impl.hpp"
#include "zero/state_tensor.hpp"

namespace fp8train {
namespace {

/// Blocks that pass through the host at once while loading.
constexpr std::int64_t kPieceBlocks = std::int64_t{1} << 15;

DType plain_dtype(const Parameter& parameter, const StoragePolicy& policy) {
  return is_matrix(parameter) ? policy.compute_dtype : DType::F32;
}

/// Casts saturate, so an infinite weight would otherwise go unnoticed.
void fill_finite(const PlannedParameter& planned, const InitialValues& piece) {
  planned.parameter.impl().initializer(piece);
  const auto bad = std::ranges::find_if(piece.values, [](float value) { return !std::isfinite(value); });
  if (bad == piece.values.end()) return;
  fail<InputError>("element {} of the weight {} is {}", piece.first + (bad - piece.values.begin()), planned.name, *bad);
}

}  // namespace

ManagedWeight::ManagedWeight(const Placement& placement, PlannedParameter planned, std::shared_ptr<Shard> shard,
                             int index, std::function<void()> await_unit)
    : placement_(placement),
      planned_(std::move(planned)),
      shard_(std::move(shard)),
      index_(index),
      await_unit_(std::move(await_unit)),
      own_part_(shard_->partition().index),
      trainable_(!planned_.parameter.impl().frozen),
      kept_(placement.policy.keeps_working_weights || (!trainable_ && !placement.shards_weights())) {
  const FlatLayout& layout = shard_->layout();
  const int count = shard_->partition().count;
  for (int part = 0; part < count; ++part) parts_.push_back(layout.share_of(index_, layout.part({part, count})));

  if (planned_.needs_plain) {
    Copy& copy = copies_.emplace_back(Copy{.form = WeightForm::Plain});
    const Tensor master = shard_->master(index_, parts_[own_part_]);
    copy.is_master = count == 1 && master.device() == placement.device && master.dtype() == DType::F32 &&
                     plain_dtype(planned_.parameter, placement.policy) == DType::F32;
    if (copy.is_master) copy.values = master.slice(0, planned_.parameter.numel()).reshape(shape());
  }
  if (planned_.needs_fp8) copies_.push_back({.form = WeightForm::Fp8});
  if (wants_transpose()) {
    const Pool::Purpose purpose(placement.device.memory().pool(), MemoryUse::State);
    transpose_ =
        Tensor::empty(placement.device, {shape()[1], shape()[0]}, DType::E4M3, placement.policy.fp8_weight_scaling);
  }
}

// With one micro-batch a step it would save nothing, and it would double the memory of a frozen weight.
bool ManagedWeight::wants_transpose() const {
  return planned_.needs_fp8 && trainable_ && kept_ && placement_.policy.accumulates &&
         backend_of(placement_.device).fp8_support().prefers_copies;
}

void ManagedWeight::initialize(std::uint64_t seed) {
  const RandomKey key = RandomKey{seed}.with(InitialWeights).with(hash_name(name()));
  const BlockRange held = parts_[own_part_];
  std::vector<float> host;
  for (std::int64_t block = held.begin; block < held.end; block += kPieceBlocks) {
    const Tensor master = shard_->master(index_, held.within({block, block + kPieceBlocks}));
    const std::int64_t first = block * kShardGranule;
    const std::int64_t count = std::min(master.numel(), planned_.parameter.numel() - first);
    const Tensor piece = Tensor::empty(master.device(), {count}, DType::F32);
    if (backend_of(master).holds_values()) {
      host.resize(count);
      fill_finite(planned_,
                  {.seed = key.value, .first = first, .values = host, .threads = backend_of(master).host_threads()});
      upload(piece, host.data());
    }
    backend_of(master).run(op::StoreState{.values = piece, .state = master});
  }
}

void ManagedWeight::freeze() {
  for (Copy& copy : copies_) {
    if (std::exchange(copy.is_master, false)) continue;
    const Tensor whole = allocate(copy.form);
    write_own(copy, whole);
    if (kept_) {
      copy.values = whole;
    } else {
      copy.frozen = {.elements = elements_of(whole, own_part_).clone(), .scales = whole.scales()};
    }
  }
  shard_ = nullptr;
}

Tensor ManagedWeight::allocate(WeightForm form) const {
  const Pool::Purpose purpose(placement_.device.memory().pool(), MemoryUse::State);
  const StoragePolicy& policy = placement_.policy;
  return form == WeightForm::Fp8 ? Tensor::empty(placement_.device, shape(), DType::E4M3, policy.fp8_weight_scaling)
                                 : Tensor::empty(placement_.device, shape(), plain_dtype(planned_.parameter, policy));
}

Tensor ManagedWeight::elements_of(const Tensor& whole, int part) const {
  const auto element = [&](std::int64_t block) { return std::min(block * kShardGranule, whole.numel()); };
  return stored_numbers(whole).slice(element(parts_[part].begin), element(parts_[part].end));
}

void ManagedWeight::write_own(const Copy& copy, const Tensor& out) const {
  if (shard_) return shard_->cast_weight(index_, out);
  copy_stored(copy.frozen.elements, elements_of(out, own_part_));
  if (copy.frozen.scales.defined()) copy_stored(copy.frozen.scales, out.scales());
}

void ManagedWeight::add_pieces(const Tensor& whole, std::vector<Message>& pieces) const {
  if (parts_.size() == 1) return;
  for (int part = 0; part < std::ssize(parts_); ++part) {
    if (parts_[part].size() > 0) pieces.push_back({part, elements_of(whole, part)});
  }
}

void ManagedWeight::cast(std::vector<Message>& pieces) {
  if (kept_ && !trainable_) return;
  transpose_is_stale_ = true;
  for (Copy& copy : copies_) {
    if (copy.is_master) continue;
    if (!kept_ || !copy.values.defined()) copy.values = allocate(copy.form);
    write_own(copy, copy.values);
    add_pieces(copy.values, pieces);
  }
}

void ManagedWeight::release() {
  for (Copy& copy : copies_) {
    if (!kept_ && !copy.is_master) copy.values = {};
  }
}

Tensor ManagedWeight::values(WeightForm form) {
  await_unit_();
  Copy& copy = form == WeightForm::Plain ? copies_.front() : copies_.back();
  if (!copy.values.defined()) write_own(copy, copy.values = allocate(form));  // All its elements are here.
  return copy.values;
}

Tensor ManagedWeight::kept_transpose() {
  if (transpose_.defined() && transpose_is_stale_) {
    backend_of(transpose_).run(op::Transpose{.in = values(WeightForm::Fp8), .out = transpose_});
    transpose_is_stale_ = false;
  }
  return transpose_;
}

Weight::Scratch ManagedWeight::gradient_scratch() {
  if (direct_sum_) return direct_sum_();
  const Pool::Purpose purpose(placement_.device.memory().pool(), MemoryUse::State);
  const bool fresh = !scratch_.defined();
  if (fresh) scratch_ = Tensor::empty(placement_.device, shape(), DType::F32);
  return {.sum = scratch_, .fresh = fresh};
}

Tensor ManagedWeight::read_master(BlockRange blocks) const {
  Tensor values = empty_state(placement_.device, blocks.size(), DType::F32);
  std::vector<Message> pieces;
  for (int part = 0; part < std::ssize(parts_); ++part) {
    const BlockRange share = blocks.within(parts_[part]);
    if (share.size() == 0) continue;
    const Tensor& piece = pieces.emplace_back(Message{part, blocks_of(values, share.from(blocks.begin))}).tensor;
    if (part == own_part_) backend_of(piece).convert(on_device(shard_->master(index_, share), piece.device()), piece);
  }
  if (parts_.size() > 1) placement_.ranks->gather(pieces)->wait();
  return values;
}

Tensor ManagedWeight::read_frozen() const {
  const Copy& copy = copies_.front();
  Tensor whole = copy.values;
  if (!kept_) {
    std::vector<Message> pieces;
    write_own(copy, whole = allocate(copy.form));
    add_pieces(whole, pieces);
    placement_.ranks->gather(pieces)->wait();
  }
  return (copy.form == WeightForm::Plain ? whole : whole.to(DType::F32)).reshape({-1});
}

void ManagedWeight::read(std::span<float> values, std::int64_t first) const {
  const std::int64_t end = first + std::ssize(values);
  if (first < 0 || end > planned_.parameter.numel()) {
    fail<UsageError>("read: elements [{}, {}) are outside {}, of shape {}", first, end, name(), describe(shape()));
  }
  if (values.empty()) return;

  const std::int64_t start = first - first % kShardGranule;
  const Tensor stored = trainable_ ? read_master({start / kShardGranule, ceil_div(end, kShardGranule)})
                                   : read_frozen().slice(start, end).to(DType::F32);
  download(stored.slice(first - start, end - start), values.data());
}

std::int64_t ManagedWeight::bytes() const {
  std::int64_t total = stored_bytes(transpose_);
  for (const Copy& copy : copies_) {
    total += copy.is_master ? 0 : stored_bytes(copy.values);
    total += stored_bytes(copy.frozen.elements) + stored_bytes(copy.frozen.scales);
  }
  return total;
}

}  // namespace fp8train
