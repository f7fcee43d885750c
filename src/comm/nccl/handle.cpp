#include "comm/nccl/handle.hpp"

#include <cstdlib>
#include <exception>
#include <optional>
#include <utility>

#include "core/check.hpp"

namespace fp8train::nccl {
namespace {

/// Finalizing waits for the node's other ranks, which may never come.
constexpr Seconds kTimeToFinalize{5};

Api load(Communicator& ranks) {
  std::optional<Api> api;
  ranks.together("loading NCCL", [&] { api.emplace(); });
  return api.value();  // NOLINT(bugprone-unchecked-optional-access): together() threw otherwise.
}

}  // namespace

Handle::Handle(MpiCommunicator& ranks) : ranks_(ranks), api_(load(ranks)) {
  constexpr std::string_view kPurpose = "starting NCCL";
  ncclUniqueId id{};
  ranks.together(kPurpose, [&] { require(ranks.rank() == 0 ? api_.unique_id(&id) : ncclSuccess); });
  id = ranks.all_gather_value(kPurpose, id).front();
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 17, 0)
  // NCCL's blocks run beside the matmuls, and each takes a multiprocessor and buffers. NCCL_MAX_CTAS overrides this.
  config.maxCTAs = 16;
#endif
  try {
    const Wait wait{ranks.begin_call(), kPurpose};
    require(api_.create(&comm_, ranks.size(), id, ranks.rank(), &config));
    settle(wait);
  } catch (const Error&) {
    abort();
    throw;
  }
}

Handle::~Handle() {
  if (comm_ != nullptr && std::uncaught_exceptions() == 0 && finalize()) {
    api_.destroy(comm_);
  } else {
    abort();
  }
}

bool Handle::finalize() noexcept try {
  require(api_.finalize(comm_));
  for (const Stopwatch since; is_busy(); pause_after(since.elapsed())) {
    if (since.elapsed() > kTimeToFinalize) return false;
  }
  return true;
} catch (const std::exception&) {
  return false;
}

std::string Handle::description() const {
  int version = 0;
  require(api_.version(&version));
  return fmt::format("NCCL {}.{}.{}", version / 10'000, version / 100 % 100, version % 100);
}

void Handle::require(ncclResult_t result) const {
  if (result == ncclSuccess || result == ncclInProgress) return;
  fail<Error>("NCCL failed on {}: {} ({}); NCCL_DEBUG=WARN shows more{}", ranks_.name_of(ranks_.rank()),
              api_.error_text(result), api_.last_error(nullptr),
              std::getenv("SLURM_JOB_ID") != nullptr ? "; under Slurm, srun needs --gpu-bind=none" : "");
}

void Handle::queue(const Calls& calls, const Wait& wait) {
  if (const std::lock_guard lock(mutex_); comm_ != nullptr) {
    require(api_.group_start());
    try {
      calls(api_, comm_);
    } catch (const Error&) {
      api_.group_end();  // A group belongs to the thread, and would swallow its later calls.
      throw;
    }
    require(api_.group_end());
  }
  settle(wait);
}

/// NCCL connects two ranks when they first meet, so this too can wait for another rank.
void Handle::settle(const Wait& wait) {
  while (is_busy()) {
    ranks_.check(wait);
    pause_after(wait.since.elapsed());
  }
}

bool Handle::is_busy() {
  const std::lock_guard lock(mutex_);
  if (comm_ == nullptr) fail<Error>("NCCL has been aborted");
  ncclResult_t state = ncclSuccess;
  require(api_.state(comm_, &state));
  require(state);
  return state == ncclInProgress;
}

void Handle::abort() {
  const std::lock_guard lock(mutex_);
  if (comm_ != nullptr) api_.abort(std::exchange(comm_, nullptr));
}

}  // namespace fp8train::nccl
