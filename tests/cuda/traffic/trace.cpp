#include "traffic/trace.hpp"

#include <fmt/core.h>

#include <array>
#include <memory>
#include <utility>

#include "backend/backend.hpp"
#include "backend/cuda/cuda_backend.hpp"
#include "backend/cuda/stream.hpp"
#include "backend/meta/meta_backend.hpp"
#include "core/scoped_value.hpp"
#include "emulator/machine.hpp"
#include "fp8train/engine.hpp"
#include "fp8train/runtime.hpp"
#include "models/family.hpp"

namespace fp8train::traffic {
namespace {

/// The CUDA backend, with an entry for each call. It has no values, and downloads give those of a dry run. Its
/// tensors have a pool of the same kind beside the backend's, which is then left with the workspace alone.
class TracedBackend final : public Backend {
 public:
  TracedBackend(const emulator::Machine& machine, std::vector<Entry>& entries)
      : Backend(cuda::make_gpu_memory(std::make_shared<cuda::Stream>(0, nullptr, /*graphs=*/false))),
        machine_(machine),
        entries_(entries) {}

  std::string name() const override { return real_.name(); }
  std::string description() const override { return real_.description(); }
  bool holds_values() const override { return false; }
  Fp8Support fp8_support() const override { return real_.fp8_support(); }
  std::int64_t rows_per_weight_pass() const override { return real_.rows_per_weight_pass(); }

  void run(const op::Operation& operation) override {
    if (nested_) return real_.run(operation);
    enter(op::kNames.at(operation.index()), counts_costs ? cost_of(operation) : Cost(), [&] { real_.run(operation); });
  }

  std::optional<Device> pinned_host() override { return planned_; }
  std::unique_ptr<Transfer> start_copy(const Tensor& from, const Tensor& to) override {
    const auto kind = from.device() == planned_ ? CopyEvent::Kind::Load : CopyEvent::Kind::Store;
    copy_events.push_back({entries_.size(), kind, copies_, from.nbytes()});
    return std::make_unique<TracedCopy>(*this, copies_++, std::array{from, to});
  }

  void upload(void* device, const void* host, std::int64_t bytes) override {
    enter("upload", {.bytes = bytes}, [&] { real_.upload(device, host, bytes); });
  }
  void download(void* host, const void* device, std::int64_t bytes) override {
    enter("download", {.bytes = bytes}, [&] { real_.download(host, device, bytes); });
    backend_of(planned_).download(host, device, bytes);
  }
  void copy(void* to, const void* from, std::int64_t bytes) override {
    enter("copy", {.bytes = 2 * bytes}, [&] { real_.copy(to, from, bytes); });
  }
  void zero(void* device, std::int64_t bytes) override {
    enter("zero", {.bytes = bytes}, [&] { real_.zero(device, bytes); });
  }

  bool counts_costs = false;  ///< Loading a model takes operations that have no cost_of().
  std::vector<CopyEvent> copy_events;

 private:
  class TracedCopy final : public Transfer {
   public:
    TracedCopy(TracedBackend& backend, std::int64_t number, std::array<Tensor, 2> held)
        : backend_(backend), number_(number), held_(std::move(held)) {}

    ~TracedCopy() override { record_wait(); }

    void wait() override { record_wait(); }

   private:
    void record_wait() { backend_.copy_events.push_back({.before_entry = backend_.entries_.size(), .copy = number_}); }

    TracedBackend& backend_;
    std::int64_t number_;
    std::array<Tensor, 2> held_;
  };

  /// What an operation asks of its operands' device, such as clearing an amax, is part of its entry.
  void enter(std::string name, const Cost& cost, const std::function<void()>& work) {
    if (nested_) return work();
    const ScopedValue scope(nested_, true);
    entries_.push_back(
        {.name = std::move(name), .cost = cost, .waits_before = machine_.counters().host_waits - waits_});
    waits_ = machine_.counters().host_waits;
    const std::int64_t before = machine_.counters().tensor_bytes;
    work();
    entries_.back().workspace_bytes = machine_.counters().tensor_bytes - before;
  }

  const emulator::Machine& machine_;
  std::vector<Entry>& entries_;
  Device gpu_ = make_cuda_device();
  Backend& real_ = backend_of(gpu_);
  Device planned_ = make_meta_device({});
  bool nested_ = false;
  std::int64_t copies_ = 0;
  std::int64_t waits_ = 0;
};

std::unique_ptr<CausalLm> make_qwen2(const Job& job) {
  const std::string config = fmt::format(
      R"({{"model_type": "qwen2", "tie_word_embeddings": {}, "num_hidden_layers": {}, "hidden_size": {},
           "intermediate_size": {}, "num_attention_heads": {}, "num_key_value_heads": {}, "vocab_size": {}}})",
      job.tied_head, job.layers, job.width, job.inner_width, job.heads, job.key_value_heads, job.vocabulary);
  return build_model(parse_model_config(config, "the traced model"));
}

}  // namespace

std::int64_t Trace::launches() const {
  std::int64_t total = 0;
  for (const Entry& entry : entries) total += std::ssize(entry.launches);
  return total;
}

std::int64_t Trace::moved_bytes(Stage stage) const {
  std::int64_t total = 0;
  for (const Entry& entry : entries) total += entry.cost.stage == stage ? entry.moved_bytes() : 0;
  return total;
}

Trace trace_step(const Job& job) {
  std::vector<Entry> entries;
  const emulator::Machine machine(
      {.gpus = {{.capability = kCapability, .memory_bytes = job.memory_bytes}}, .trace = [&](const std::string& name) {
         if (!name.empty()) entries.back().launches.push_back(name);  // An event has none.
       }});
  const auto backend = std::make_shared<TracedBackend>(machine, entries);
  const Runtime runtime{Device(backend)};
  const std::unique_ptr<CausalLm> model = make_qwen2(job);
  Engine engine(runtime, *model, job.options());

  const std::vector<std::int32_t> lengths(job.sequences, job.length);
  const std::vector<std::int32_t> tokens(lengths.size() * job.length);
  const auto first_example = job.offloads ? std::optional<std::int64_t>(0) : std::nullopt;  // As the trainer gives it.
  const auto step = [&] {
    for (int index = 0; index < job.micro_batches; ++index) {
      engine.backward(model->loss(
          runtime.device(), {.tokens = tokens, .labels = tokens, .lengths = lengths, .first_example = first_example}));
    }
    engine.step();
  };
  step();
  entries.clear();
  backend->copy_events.clear();
  backend->counts_costs = true;
  const std::int64_t waits = machine.counters().host_waits;
  step();
  return {.entries = entries,
          .copy_events = backend->copy_events,
          .host_waits = machine.counters().host_waits - waits,
          .peak_memory_bytes = backend->pool().stats().peak_bytes};
}

}  // namespace fp8train::traffic
