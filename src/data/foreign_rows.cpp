#include "data/foreign_rows.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <string>

#include "io/ascii.hpp"

namespace fp8train::data {

void refuse_media(const Row& row) {
  for (const std::string_view key :
       {"images", "image", "image_url", "pixel_values", "videos", "video", "audios", "audio"}) {
    if (row.has_items(key))
      row.reject(fmt::format(
          "'{}' makes this multimodal data, and only text can be trained on; remove the key if the text stands alone",
          key));
  }
}

void refuse_bad_answer(const Row& row, std::string_view answer_key) {
  const std::string answer = ascii::lower(answer_key);
  for (const std::string_view key : {"label", "kto_tag"}) {
    const OrderedJson* label = key == answer ? nullptr : row.peek(key);
    if (label != nullptr && !label->is_structured() && ascii::lower(row.text_of(*label, key)) == "false")
      row.reject(fmt::format(
          "'{}' is false, which marks a bad answer in unpaired preference data (KTO); remove such rows to train on the "
          "good answers",
          key));
  }
}

void refuse_foreign_row(const Row& row, std::string_view answer_key) {
  refuse_media(row);
  const std::string answer = ascii::lower(answer_key);
  // Some data sets repeat the chosen conversation under `messages`, for this very use.
  const bool trains_chosen =
      answer == "chosen" || answer == "rejected" ||
      (answer.empty() && row.has("chosen") && row.has("messages") && *row.peek("chosen") == *row.peek("messages"));
  if (!trains_chosen && row.has_items("chosen") && row.has_items("rejected"))
    row.reject(
        "'chosen' and 'rejected' make this preference data (DPO), which is not supported; to train on the chosen "
        "answers, set completion_column to chosen, and prompt_column to the key that holds the request");
}

}  // namespace fp8train::data
