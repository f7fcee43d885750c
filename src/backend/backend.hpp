// The one seam between the device-free code above and a device's kernels below.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/device_memory.hpp"
#include "core/transfer.hpp"
#include "kernels/operations.hpp"

namespace fp8train {

/// How a backend's FP8 matmuls like their operands, and what they lack. No operation's contract depends on it.
struct Fp8Support {
  /// Operands that are stored transposed cost a pass of their own, so casts should write a transposed copy.
  bool prefers_copies = false;
  /// Rows of such a copy should be padded with zeros to a multiple of this length.
  std::int64_t row_multiple = 1;
  /// The FP8 units take block and tile scales, or there are no such units to leave idle.
  bool block_scales = true;
  /// The same for Scaling::MxBlock.
  bool mx_scales = true;
  /// op::QuantizeSwiglu is faster than the two operations that it stands for.
  bool fuses_casts = false;

  bool takes(Scaling scaling) const {
    return scaling == Scaling::MxBlock ? mx_scales : block_scales || !has_blocks(scaling);
  }
};

/// How a backend's matrix units fall short of FP32 sums that round to nearest. The table of cases allows this much.
///
/// A count of bits means that each term of a sum is cut off that far below the leading bit of the largest term or
/// partial sum, and that results near FP32's least may be flushed to zero. 0 means neither.
struct MatrixAccuracy {
  int fp8_bits = 0;          ///< For Matmul of FP8 operands.
  int half_bits = 0;         ///< For Matmul of 16-bit operands.
  int attention_bits = 0;    ///< For the matmuls within attention on 16-bit inputs.
  bool narrow_bias = false;  ///< A bias and the sum may each be rounded to the result's dtype before they are added.
  bool fixed_point = false;  ///< A Matmul that allows it rounds its operands to fixed point.
};

/// A check on a device that needs no arguments.
struct Probe {
  std::string name;
  std::function<std::string()> run;  ///< Returns what was wrong, or nothing.
};

class Backend : public detail::DeviceMemory {
 public:
  using DeviceMemory::DeviceMemory;

  /// Queues an operation behind all earlier work on this device. Its tensors may be dropped at once: the pool hands
  /// their memory only to work that is queued later.
  virtual void run(const op::Operation& operation) = 0;

  /// Waits for all queued work. A backend that runs each operation at once has none.
  virtual void synchronize() {}

  /// Otherwise tensors have only sizes, and nothing need be computed for them.
  virtual bool holds_values() const { return true; }

  /// The pinned memory that this device offloads to: always the same one. The CPU has none. See HostLink.
  virtual std::optional<Device> pinned_host() { return std::nullopt; }
  /// Copies stored bytes, without scales, to or from pinned_host(). It starts behind the work that is queued so far,
  /// and runs beside later work.
  virtual std::unique_ptr<Transfer> start_copy(const Tensor& /*from*/, const Tensor& /*to*/) { return nullptr; }

  /// For work on the host, such as drawing initial weights.
  virtual int host_threads() const { return 1; }

  virtual Fp8Support fp8_support() const { return {}; }
  virtual MatrixAccuracy matrix_accuracy() const { return {}; }

  /// How many rows a matmul needs for its arithmetic to outweigh a pass over the weight and its gradient.
  virtual std::int64_t rows_per_weight_pass() const { return 256; }

  /// Slow paths that were taken since the last call, for the user to see. Each is told once.
  virtual std::vector<std::string> take_warnings() { return {}; }

  /// One for each special instruction that the kernels are built on. They may not outlive the backend.
  virtual std::vector<Probe> instruction_probes() { return {}; }

  /// Between the two lies work that tends to recur. A backend may hold it back, in its order, and queue it as one when
  /// the outermost region ends. That changes no result.
  virtual void begin_capture_region() noexcept {}
  virtual void end_capture_region() noexcept {}
  /// Ends a part that recurs by itself, such as a unit's pass.
  virtual void split_capture_region() noexcept {}

  /// Names the work that is queued between the two, for a profiler. Ranges nest.
  virtual void begin_range(const char* /*name*/) {}
  virtual void end_range() noexcept {}

  /// The hardware and the kernels chosen for it, for logs.
  virtual std::string description() const = 0;

  void convert(const Tensor& in, const Tensor& out) final { run(op::Convert{.in = in, .out = out}); }
};

/// A profiler's range for the length of a scope.
class ProfileRange {
 public:
  ProfileRange(Backend& backend, const char* name) : backend_(backend) { backend_.begin_range(name); }
  ~ProfileRange() { backend_.end_range(); }
  ProfileRange(const ProfileRange&) = delete;
  ProfileRange& operator=(const ProfileRange&) = delete;

 private:
  Backend& backend_;
};

/// A graph capture region for the length of a scope.
class CaptureRegion {
 public:
  explicit CaptureRegion(Backend& backend) : backend_(backend) { backend_.begin_capture_region(); }
  ~CaptureRegion() { backend_.end_capture_region(); }
  CaptureRegion(const CaptureRegion&) = delete;
  CaptureRegion& operator=(const CaptureRegion&) = delete;

 private:
  Backend& backend_;
};

inline Backend& backend_of(const Device& device) { return dynamic_cast<Backend&>(device.memory()); }
inline Backend& backend_of(const Tensor& tensor) { return backend_of(tensor.device()); }

}  // namespace fp8train
