#pragma once

#include "config/config.hpp"
#include "report/page.hpp"
#include "trainer/plan.hpp"

namespace fp8train::job {

/// What report.html says of a run: its main settings, and every other that is in effect and not at its default.
report::RunDescription describe_run(Config resolved, const Plan& plan, const Runtime& runtime,
                                    const ModelSummary& model);

}  // namespace fp8train::job
