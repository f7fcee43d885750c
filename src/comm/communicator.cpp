#include "comm/communicator.hpp"

#include <algorithm>
#include <exception>

#include "core/check.hpp"

namespace fp8train {
namespace {

/// The first byte of an outcome; the message follows.
enum Outcome : char { Done, Failed, BadInput, BadUsage, NoMemory, Diverged, OutOfRange, DiskFull };

std::string outcome_of(const std::exception& error) {
  const Outcome kind = dynamic_cast<const InputError*>(&error) != nullptr         ? BadInput
                       : dynamic_cast<const UsageError*>(&error) != nullptr       ? BadUsage
                       : dynamic_cast<const OutOfMemoryError*>(&error) != nullptr ? NoMemory
                       : dynamic_cast<const DivergenceError*>(&error) != nullptr  ? Diverged
                       : dynamic_cast<const RangeError*>(&error) != nullptr       ? OutOfRange
                       : dynamic_cast<const DiskFullError*>(&error) != nullptr    ? DiskFull
                                                                                  : Failed;
  return static_cast<char>(kind) + std::string(error.what());
}

[[noreturn]] void raise(char kind, const std::string& message) {
  switch (kind) {
    case BadInput:
      throw InputError(message);
    case BadUsage:
      throw UsageError(message);
    case NoMemory:
      throw OutOfMemoryError(message);
    case Diverged:
      throw DivergenceError(message);
    case OutOfRange:
      throw RangeError(message);
    case DiskFull:
      throw DiskFullError(message);
    default:
      throw Error(message);
  }
}

/// It holds its tensors for as long as a real one would, so that a plan counts them.
struct NothingToMove final : Transfer {
  explicit NothingToMove(std::span<const Message> messages) : held(messages.begin(), messages.end()) {}
  void wait() override { held.clear(); }

  std::vector<Message> held;
};

/// Any other ranks are imagined, and do as this one does.
class SingleProcess final : public Communicator {
 public:
  explicit SingleProcess(std::vector<int> node_labels) : subgroups_(std::move(node_labels), 0) {}

  int rank() const override { return 0; }
  int size() const override { return static_cast<int>(subgroups_.node_labels().size()); }
  const Subgroups& subgroups() const override { return subgroups_; }
  std::string description() const override { return "one process"; }

  std::vector<std::string> all_gather(std::string_view /*purpose*/, std::string_view bytes) override {
    std::vector<std::string> all(size(), std::string(bytes));
    return all;
  }

 private:
  std::unique_ptr<Transfer> start_all_to_all(std::span<const Message> sends,
                                             std::span<const Message> /*receives*/) override {
    return std::make_unique<NothingToMove>(sends);
  }
  std::unique_ptr<Transfer> start_all_gather(std::span<const Message> pieces) override {
    return std::make_unique<NothingToMove>(pieces);
  }
  void run_all_reduce_max(const Tensor& /*magnitudes*/) override {}

  Subgroups subgroups_;
};

}  // namespace

std::unique_ptr<Transfer> Communicator::all_to_all(std::span<const Message> sends, std::span<const Message> receives) {
  for (const Message& message : sends) sent_bytes_ += message.tensor.nbytes();
  return start_all_to_all(sends, receives);
}

std::unique_ptr<Transfer> Communicator::all_gather_tensors(std::span<const Message> pieces) {
  for (const auto& [owner, tensor] : pieces)
    sent_bytes_ += tensor.nbytes() * std::ssize(subgroups().tree_of(owner).children);
  return start_all_gather(pieces);
}

void Communicator::all_reduce_max(const Tensor& magnitudes) {
  if (magnitudes.numel() == 0) return;
  sent_bytes_ += magnitudes.nbytes() * (size() - 1);
  run_all_reduce_max(magnitudes);
}

void Communicator::together(std::string_view purpose, const std::function<void()>& work) {
  if (size() == 1) return work();
  std::string mine(1, Done);
  try {
    work();
  } catch (const std::exception& error) {
    mine = outcome_of(error);
  }
  const std::vector<std::string> all = all_gather(purpose, mine);
  const auto failed = std::ranges::find_if(all, [](const std::string& outcome) { return outcome.front() != Done; });
  if (failed == all.end()) return;
  const bool on_all = std::ranges::count(all, *failed) == size();
  raise(failed->front(), (on_all ? "" : fmt::format("rank {}: ", failed - all.begin())) + failed->substr(1));
}

std::shared_ptr<Communicator> make_single_process(int imagined_size, std::vector<int> node_labels) {
  node_labels.resize(imagined_size);
  return std::make_shared<SingleProcess>(std::move(node_labels));
}

}  // namespace fp8train
