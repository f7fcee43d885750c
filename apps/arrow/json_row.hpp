// A row of an Arrow batch as the line that a JSON Lines file would have for it.
#pragma once

#include <arrow/type_fwd.h>

#include <cstdint>
#include <stdexcept>
#include <string>

namespace fp8train::arrow_reader {

/// Its text names the cause and the remedy.
class Refusal : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A struct's null fields are left out, since a schema gives each message, call or tool the fields of all the others.
/// Bytes that are not UTF-8, such as an image's, become {"bytes": COUNT}, which no format takes for text. Dates and
/// decimals become strings. Throws Refusal for a row that is too long.
std::string json_row(const arrow::RecordBatch& batch, std::int64_t row);

}  // namespace fp8train::arrow_reader
