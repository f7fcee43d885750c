// How ranks talk. It moves bytes and never sums them, so results do not depend on the transport.
//
// Every call but the accessors is collective: all ranks make it, in the same order, from one thread. A rank that waits
// for longer than the time-out throws an Error that names the ranks which did not come.
#pragma once

#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "comm/subgroups.hpp"
#include "core/transfer.hpp"
#include "fp8train/tensor.hpp"

namespace fp8train {

namespace detail {
class Communicator;
}

/// A tensor's stored bytes, without its scales, and a rank. An empty tensor is passed over.
struct Message {
  int rank = 0;
  Tensor tensor;
};

class detail::Communicator {
 public:
  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual const Subgroups& subgroups() const = 0;
  /// The transport, for logs.
  virtual std::string description() const = 0;

  // ---- Device memory. A transfer starts behind the work that is queued so far, and runs beside later work.

  /// Each of `sends` goes to its rank, and each of `receives` comes from its rank. The messages from one
  /// rank to another pair up in order, and have equal sizes. None names this rank.
  [[nodiscard]] std::unique_ptr<Transfer> all_to_all(std::span<const Message> sends, std::span<const Message> receives);

  /// In place: each piece goes from its rank to all others, down that rank's Subgroups::Tree, and so enters each
  /// other node once. All ranks list the same ranks and sizes.
  [[nodiscard]] std::unique_ptr<Transfer> all_gather_tensors(std::span<const Message> pieces);

  /// All-reduce: raises each element of F32 `magnitudes`, none of them negative, to its maximum over the ranks. NaN
  /// wins. Work that is queued later sees the result.
  void all_reduce_max(const Tensor& magnitudes);

  /// The payload that those three have sent from this rank so far, counted once for each destination.
  std::int64_t sent_bytes() const { return sent_bytes_; }

  // ---- Host memory. These do not wait for the device. `purpose` completes "while ...", and must be the same on
  // all ranks: if it is not, they are out of step, and all throw an Error that says so.

  /// Every rank's bytes, in rank order. Their lengths may differ.
  virtual std::vector<std::string> all_gather(std::string_view purpose, std::string_view bytes) = 0;

  /// Every rank's values, in rank order.
  template <class T>
  std::vector<std::vector<T>> all_gather_values(std::string_view purpose, std::span<const T> values) {
    static_assert(std::is_trivially_copyable_v<T>);
    std::vector<std::vector<T>> all;
    for (const std::string& bytes :
         all_gather(purpose, {reinterpret_cast<const char*>(values.data()), values.size_bytes()})) {
      std::vector<T>& of_rank = all.emplace_back(bytes.size() / sizeof(T));
      if (!bytes.empty()) std::memcpy(of_rank.data(), bytes.data(), bytes.size());
    }
    return all;
  }

  /// Every rank's value, in rank order.
  template <class T>
  std::vector<T> all_gather_value(std::string_view purpose, const T& value) {
    std::vector<T> all;
    for (const std::vector<T>& one : all_gather_values(purpose, std::span(&value, 1))) all.push_back(one.front());
    return all;
  }

  /// Runs `work`, which must not be collective itself, and waits for all ranks. If it throws on any, all throw the
  /// lowest such rank's error, with its type. The message names that rank unless all had the same error.
  void together(std::string_view purpose, const std::function<void()>& work);

 protected:
  virtual std::unique_ptr<Transfer> start_all_to_all(std::span<const Message> sends,
                                                     std::span<const Message> receives) = 0;
  virtual std::unique_ptr<Transfer> start_all_gather(std::span<const Message> pieces) = 0;
  virtual void run_all_reduce_max(const Tensor& magnitudes) = 0;

 private:
  std::int64_t sent_bytes_ = 0;
};

using detail::Communicator;

/// Rank 0 of 1, which never starts MPI. A plan may imagine more ranks: what would go to them is counted, and not sent.
/// They are on one node, unless there are `node_labels` for them all, as Subgroups takes them.
std::shared_ptr<Communicator> make_single_process(int imagined_size = 1, std::vector<int> node_labels = {});

}  // namespace fp8train
