#pragma once

#include <vector>

#include "backend/cpu/cpu_backend.hpp"

namespace fp8train {

#ifdef FP8TRAIN_HAS_EMULATION
namespace cpu::emulated {
Dispatch dispatch;
}

namespace test {
inline Device emulated_device(int threads) {
  return make_cpu_device("emulated",
                         {.dispatch = cpu::emulated::dispatch, .integers = cpu::IntegerUnits::VnniAndAdders}, threads);
}
}  // namespace test
#endif

namespace test {

/// One device for each build of the kernels that runs here.
inline std::vector<Device> cpu_devices() {
  std::vector<Device> devices;
  for (const Isa isa : supported_isas()) devices.push_back(make_cpu_device({.threads = 2, .isa = isa}));
#ifdef FP8TRAIN_HAS_EMULATION
  devices.push_back(emulated_device(2));
#endif
  return devices;
}

}  // namespace test
}  // namespace fp8train
