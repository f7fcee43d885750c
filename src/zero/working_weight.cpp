#include "zero/working_weight.hpp"

#include <algorithm>
#include <cmath>

#include "backend/backend.hpp"
#include "core/check.hpp"
#include "nn/name_pattern.hpp"
#include "nn/parameter_impl.hpp"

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

void Fetch::wait() {
  if (transfer) transfer->wait();
}

void Fetch::finish() {
  wait();
  for (auto& [readable, values] : results) *readable = std::move(values);
  *this = {};
}

WorkingWeight::WorkingWeight(const Placement& placement, PlannedParameter planned, std::shared_ptr<Shard> shard,
                             int index)
    : placement_(placement),
      planned_(std::move(planned)),
      shard_(std::move(shard)),
      index_(index),
      own_part_(shard_->partition().index),
      trainable_(!planned_.parameter.impl().frozen),
      kept_(placement.policy.keeps_working_weights || (!trainable_ && !placement.shards_weights())),
      home_(is_matrix(planned_.parameter) ? placement.parameter_home : placement.device) {
  const FlatLayout& layout = shard_->layout();
  const int count = shard_->partition().count;
  for (int part = 0; part < count; ++part) parts_.push_back(layout.share_of(index_, layout.part({part, count})));

  if (planned_.is_token_table && home_ != placement.device && count == 1) {
    table_ = std::make_unique<StreamedTable>(placement, *shard_, index_);
  } else if (planned_.needs_plain) {
    Copy& copy = copies_.emplace_back(Copy{.form = WeightForm::Plain});
    const Tensor master = shard_->master(index_, parts_[own_part_]);
    copy.is_master = count == 1 && master.device() == placement.device && master.dtype() == DType::F32 &&
                     plain_dtype(planned_.parameter, placement.policy) == DType::F32;
    if (copy.is_master) copy.readable = master.slice(0, planned_.parameter.numel()).reshape(shape());
  }
  if (planned_.needs_fp8) copies_.push_back({.form = WeightForm::Fp8});
  if (wants_transpose()) {
    const Pool::Purpose purpose(placement.device.memory().pool(), MemoryUse::State);
    transpose_ =
        Tensor::empty(placement.device, {shape()[1], shape()[0]}, DType::E4M3, placement.policy.fp8_weight_scaling);
  }
}

// With one micro-batch a step it would save nothing, and it would double the memory of a frozen weight.
bool WorkingWeight::wants_transpose() const {
  return planned_.needs_fp8 && trainable_ && is_resident(copies_.back()) && placement_.policy.accumulates &&
         backend_of(placement_.device).fp8_support().prefers_copies;
}

void WorkingWeight::initialize(std::uint64_t seed) {
  const RandomKey key = RandomKey{seed}.with(InitialWeights).with(hash_name(name()));
  const BlockRange held = parts_[own_part_];
  std::vector<float> host;
  const std::int64_t most = std::min(kPieceBlocks, placement_.piece_blocks);
  for (std::int64_t block = held.begin; block < held.end; block += most) {
    const Tensor stored = shard_->master(index_, held.within({block, block + most}));
    const Tensor master = placement_.link->writable(stored);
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
    placement_.link->store(master, stored);
    placement_.link->finish_stores();
  }
}

void WorkingWeight::freeze() {
  if (table_) table_->freeze();
  for (Copy& copy : copies_) {
    if (std::exchange(copy.is_master, false)) {
      copy.kept = copy.readable;
      continue;
    }
    const Tensor full = allocate(copy.form, placement_.device);
    shard_->cast_weight(index_, shard_->load_master(index_), full);
    if (is_resident(copy)) {
      copy.readable = copy.kept = full;
    } else if (kept_) {
      copy.kept = stored_copy(full);
    } else {
      copy.frozen = {.elements = stored_copy(elements_of(full, own_part_)), .scales = stored_copy(full.scales())};
    }
  }
  placement_.link->finish_stores();
  shard_ = nullptr;
}

Tensor WorkingWeight::allocate(WeightForm form, const Device& device) const {
  const Pool::Purpose purpose(device.memory().pool(), MemoryUse::State);
  const StoragePolicy& policy = placement_.policy;
  return form == WeightForm::Fp8 ? Tensor::empty(device, shape(), DType::E4M3, policy.fp8_weight_scaling)
                                 : Tensor::empty(device, shape(), plain_dtype(planned_.parameter, policy));
}

Tensor WorkingWeight::stored_copy(const Tensor& tensor) const {
  if (!tensor.defined()) return {};
  Tensor stored = Tensor::empty(home_, tensor.shape(), tensor.dtype(), tensor.scaling());
  placement_.link->store(tensor, stored);
  return stored;
}

Tensor WorkingWeight::elements_of(const Tensor& full, int part) const {
  const auto element = [&](std::int64_t block) { return std::min(block * kShardGranule, full.numel()); };
  return stored_numbers(full).slice(element(parts_[part].begin), element(parts_[part].end));
}

void WorkingWeight::add_pieces(const Tensor& full, std::vector<Message>& pieces) const {
  if (parts_.size() == 1) return;
  for (int part = 0; part < std::ssize(parts_); ++part) {
    if (parts_[part].size() > 0) pieces.push_back({part, elements_of(full, part)});
  }
}

void WorkingWeight::start_refresh(Fetch& fetch) {
  awaits_update_ = false;
  for (Copy& copy : copies_) {
    if (copy.is_master || !kept_ || !trainable_) continue;
    if (!copy.kept.defined()) copy.kept = allocate(copy.form, home_);
    const Tensor full = is_resident(copy) ? copy.kept : allocate(copy.form, placement_.device);
    copy.readable = {};
    transpose_is_stale_ = true;
    shard_->cast_weight(index_, shard_->load_master(index_), full);
    add_pieces(full, fetch.pieces);
    fetch.results.emplace_back(&copy.readable, full);
  }
}

void WorkingWeight::offload() {
  for (Copy& copy : copies_) {
    if (kept_ && trainable_ && !is_resident(copy)) placement_.link->store(std::exchange(copy.readable, {}), copy.kept);
  }
}

WorkingWeight::Prefetch WorkingWeight::start_loads(const Copy& copy) const {
  if (!kept_ && trainable_) return {.master = shard_->load_master(index_)};
  HostLink& link = *placement_.link;
  const Tensor full = allocate(copy.form, placement_.device);
  if (kept_) return {.full = full, .elements = link.load(copy.kept, full)};
  return {.full = full,
          .elements = link.load(copy.frozen.elements, elements_of(full, own_part_)),
          .scales = full.scales().defined() ? link.load(copy.frozen.scales, full.scales()) : Arrival()};
}

Tensor WorkingWeight::own_elements(const Copy& copy, Prefetch loads) const {
  if (loads.master) {
    loads.full = allocate(copy.form, placement_.device);
    shard_->cast_weight(index_, std::move(*loads.master), loads.full);
  }
  loads.elements.get();
  loads.scales.get();
  return loads.full;
}

bool WorkingWeight::is_resident() const {
  return std::ranges::all_of(copies_, [&](const Copy& copy) { return is_resident(copy); });
}

void WorkingWeight::prefetch() {
  for (Copy& copy : copies_) {
    if (!is_resident(copy) && !copy.prefetch) copy.prefetch = start_loads(copy);
  }
}

void WorkingWeight::cancel_prefetch() {
  for (Copy& copy : copies_) copy.prefetch.reset();
}

void WorkingWeight::fetch_copy(Copy& copy, Fetch& fetch) {
  if (is_resident(copy)) return;
  std::optional<Prefetch> loads = std::exchange(copy.prefetch, std::nullopt);
  const Tensor full = own_elements(copy, loads ? std::move(*loads) : start_loads(copy));
  if (!kept_) add_pieces(full, fetch.pieces);
  fetch.results.emplace_back(&copy.readable, full);
}

void WorkingWeight::start_fetch(Fetch& fetch) {
  for (Copy& copy : copies_) fetch_copy(copy, fetch);
}

void WorkingWeight::start_fetch(WeightForm form, Fetch& fetch) {
  if (Copy& copy = copy_of(form); !copy.readable.defined()) fetch_copy(copy, fetch);
}

void WorkingWeight::drop() {
  for (Copy& copy : copies_) {
    if (!is_resident(copy)) copy.readable = {};
  }
}

void WorkingWeight::refresh_transpose() {
  if (!transpose_.defined() || !transpose_is_stale_) return;
  backend_of(transpose_).run(op::Transpose{.in = values(WeightForm::Fp8), .out = transpose_});
  transpose_is_stale_ = false;
}

Tensor WorkingWeight::values(WeightForm form) {
  const Tensor& readable = copy_of(form).readable;
  if (!readable.defined() || awaits_update_) {
    fail<UsageError>("the weight {} was read outside a call of its module; call the module rather than its forward()",
                     name());
  }
  return readable;
}

Weight::Scratch WorkingWeight::gradient_scratch() {
  if (direct_sum_ != nullptr) return direct_sum_->direct_sum(index_);
  const Pool::Purpose purpose(placement_.device.memory().pool(), MemoryUse::State);
  const bool fresh = !scratch_.defined();
  if (fresh) scratch_ = Tensor::empty(placement_.device, shape(), DType::F32);
  return {.sum = scratch_, .fresh = fresh};
}

bool WorkingWeight::store_gradient(GradientSum& sum) {
  if (table_) return table_->store_gradient(sum);
  const Tensor gradient = std::exchange(scratch_, {});
  if (gradient.defined()) sum.add(index_, gradient);
  return gradient.defined();
}

void WorkingWeight::drop_gradient() {
  scratch_ = {};
  if (table_) table_->drop_gradient();
}

Tensor WorkingWeight::read_master(BlockRange blocks) const {
  Tensor values = empty_state(placement_.device, blocks.size(), DType::F32);
  std::vector<Message> pieces;
  for (int part = 0; part < std::ssize(parts_); ++part) {
    const BlockRange share = blocks.within(parts_[part]);
    if (share.size() == 0) continue;
    const Tensor& piece = pieces.emplace_back(Message{part, blocks_of(values, share.from(blocks.begin))}).tensor;
    if (part == own_part_) backend_of(piece).convert(placement_.link->load(shard_->master(index_, share)).get(), piece);
  }
  if (parts_.size() > 1) placement_.ranks->all_gather_tensors(pieces)->wait();
  return values;
}

Tensor WorkingWeight::read_frozen(std::int64_t first, std::int64_t end) const {
  if (table_) return table_->read(first, end);
  const Copy& copy = copies_.front();
  if (kept_ && copy.form == WeightForm::Plain)
    return placement_.link->load(copy.kept.reshape({-1}).slice(first, end)).get();
  const Tensor full = is_resident(copy) ? copy.readable : own_elements(copy, start_loads(copy));
  if (!kept_) {
    std::vector<Message> pieces;
    add_pieces(full, pieces);
    placement_.ranks->all_gather_tensors(pieces)->wait();
  }
  return (copy.form == WeightForm::Plain ? full : full.to(DType::F32)).reshape({-1}).slice(first, end);
}

void WorkingWeight::read(std::span<float> values, std::int64_t first) const {
  const std::int64_t end = first + std::ssize(values);
  if (first < 0 || end > planned_.parameter.numel()) {
    fail<UsageError>("read: elements [{}, {}) are outside {}, of shape {}", first, end, name(), describe(shape()));
  }
  if (values.empty()) return;

  const std::int64_t start = first - first % kShardGranule;
  const Tensor stored = trainable_ ? read_master({start / kShardGranule, ceil_div(end, kShardGranule)})
                                   : read_frozen(start, end).to(DType::F32);
  download(stored.slice(first - start, end - start), values.data());
}

std::int64_t WorkingWeight::bytes() const {
  std::int64_t total = stored_bytes(transpose_) + (table_ ? table_->bytes() : 0);
  for (const Copy& copy : copies_) {
    total += copy.is_master ? 0 : stored_bytes(copy.kept.defined() ? copy.kept : copy.readable);
    total += stored_bytes(copy.frozen.elements) + stored_bytes(copy.frozen.scales);
  }
  return total;
}

}  // namespace fp8train
