// Rows that are for another kind of training, and would teach the wrong thing if they were read as examples.
#pragma once

#include <string_view>

#include "data/row.hpp"

namespace fp8train::data {

/// Throws InputError, which says what kind of data the row is. `answer_key` is completion_column, if that is set: a key
/// that is chosen by name means what the user says.
void refuse_foreign_row(const Row& row, std::string_view answer_key);
/// The same for a row whose label says that its answer is one to avoid.
void refuse_bad_answer(const Row& row, std::string_view answer_key);
/// Throws InputError for a row or a message that comes with images, sound or video.
void refuse_media(const Row& row);

}  // namespace fp8train::data
