#pragma once

#include <vector>

#include "backend/backend.hpp"

namespace fp8train::selftest {

/// Each runs passes of casts, products, copies and fills on new values, first as they come and then in spans, and
/// requires the same bits and no warning from the spans. They may not outlive the device.
std::vector<Probe> span_probes(const Device& device, bool short_form);

}  // namespace fp8train::selftest
