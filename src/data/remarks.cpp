#include "data/remarks.hpp"

#include <fmt/core.h>

#include "io/json.hpp"

namespace fp8train::data {
namespace {

constexpr std::size_t kMostNamesShown = 20;

std::string explain(Remark remark, std::string_view names) {
  switch (remark) {
    case Remark::kUnusedKey:
      return fmt::format("these keys are not used: {}", names);
    case Remark::kBlankAnswer:
      return "a blank answer or text is not trained on, since it would teach the model to stop at once";
    case Remark::kUnknownRole:
      return fmt::format("the role {} is unknown, so its messages are not trained on; answers have the role assistant",
                         names);
    case Remark::kLeftOut:
      return fmt::format(
          "the chat template leaves out text of an untrained message with the role {}, so the model does not see it; "
          "change the role, or the template with chat_template_path",
          names);
    case Remark::kNotAnAnswer:
      return fmt::format("a message with the role {} is marked for training, but only the assistant's are trained on",
                         names);
    case Remark::kSplit:
      return "the chat template would lose text of this conversation, so it is split into examples that train each "
             "answer once";
  }
  return {};
}

}  // namespace

void RemarkTally::add(const Remarks& remarks, std::int64_t line) {
  for (const auto& [remark, names] : remarks) {
    Total& total = totals_.try_emplace(remark, Total{.first_line = line}).first->second;
    ++total.rows;
    for (const std::string& name : names) {
      if (total.names.size() < kMostNamesShown) total.names.insert(name);
      total.has_more_names |= !total.names.contains(name);
    }
  }
}

std::vector<std::string> RemarkTally::warnings(std::string_view file) const {
  std::vector<std::string> warnings;
  for (const auto& [remark, total] : totals_) {
    std::string names;
    for (const std::string& name : total.names) names += (names.empty() ? "" : ", ") + describe(Json(name));
    if (total.has_more_names) names += " and more";
    warnings.push_back(fmt::format("{}:{}: {} ({} {})", file, total.first_line, explain(remark, names), total.rows,
                                   total.rows == 1 ? "row" : "rows"));
  }
  return warnings;
}

}  // namespace fp8train::data
