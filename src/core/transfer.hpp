#pragma once

namespace fp8train {

/// Bytes on their way, between ranks or between a device and its host. It keeps its tensors alive. Until wait(), do not
/// write those being sent or touch the others. Transfers may be waited for in any order, or on some ranks only:
/// dropping one is safe, and does not cancel it. Dropping a copy to or from the host waits as wait() does, but leaves a
/// failure to the next call.
class Transfer {
 public:
  virtual ~Transfer() = default;

  /// Work that is queued on the device after this call sees the bytes. On a GPU the host does not wait.
  virtual void wait() = 0;
};

}  // namespace fp8train
