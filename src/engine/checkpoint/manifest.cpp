#include "engine/checkpoint/manifest.hpp"

#include <algorithm>
#include <charconv>
#include <limits>
#include <set>

#include "core/check.hpp"
#include "core/tensor_impl.hpp"
#include "engine/checkpoint/files.hpp"
#include "io/ascii.hpp"
#include "io/json.hpp"

namespace fp8train::checkpoint {
namespace {

constexpr std::size_t kChecksumDigits = 16;
constexpr std::string_view kSealEnd = "\",\n";
constexpr std::size_t kSealBytes = kSignature.size() + kChecksumDigits + kSealEnd.size();

/// Both leave room to go on counting, and to multiply by an element's size.
constexpr std::int64_t kMostCount = std::int64_t{1} << 53;
constexpr std::int64_t kMostSmallCount = std::numeric_limits<int>::max();
/// These keep the messages that quote a parameter short.
constexpr std::size_t kLongestParameterName = 1024;
constexpr std::size_t kMostDimensions = 32;

std::string hex(std::uint64_t checksum) { return fmt::format("{:0{}x}", checksum, kChecksumDigits); }

bool is_file_name(std::string_view name) { return ascii::is_plain_name(name) && name.size() <= kLongestFileName; }

bool is_tensor_file_name(std::string_view name) { return is_file_name(name) && name.ends_with(kTensorFileSuffix); }

// ---- Writing

/// A JSON array with one element a line.
std::string lines(const std::vector<Json>& elements) {
  std::string text;
  for (const Json& element : elements) text += (text.empty() ? "\n  " : ",\n  ") + element.dump();
  return "[" + text + "]";
}

std::string encode(const std::vector<FileRecord>& records) {
  std::vector<Json> elements;
  for (const FileRecord& record : records) {
    Json checksums = Json::array();
    for (const std::uint64_t checksum : record.checksums) checksums.push_back(hex(checksum));
    elements.push_back({{"name", record.name}, {"bytes", record.bytes}, {"checksums", checksums}});
  }
  return lines(elements);
}

std::string encode(const std::map<std::string, ParameterRecord>& parameters) {
  std::vector<Json> elements;
  for (const auto& [name, record] : parameters) {
    Json element = {{"name", name}, {"shape", record.shape}, {"pieces", Json::array()}};
    for (std::size_t i = 0; i < kFields.size(); ++i) element[std::string(kFields[i].name)] = record.encodings[i]->name;
    for (const Piece& piece : record.pieces) {
      element["pieces"].push_back({{"file", piece.file}, {"begin", piece.blocks.begin}, {"end", piece.blocks.end}});
    }
    elements.push_back(std::move(element));
  }
  return lines(elements);
}

std::string encode(const StepCounters& counters) {
  return Json{{"steps", counters.steps}, {"updates", counters.updates}, {"futile_skips", counters.futile_skips}}.dump();
}

std::string encode(const std::optional<LossScaler::State>& state) {
  if (!state) return "null";
  return Json{{"scale", state->scale}, {"overflows_left", state->overflows_left}, {"clean_steps", state->clean_steps}}
      .dump();
}

// ---- Reading

std::int64_t count(const JsonFields& fields, std::string_view key, std::int64_t most = kMostCount) {
  const auto value = fields.get<std::int64_t>(key);
  if (value < 0 || value > most) fields.reject(key, fmt::format("must be from 0 to {}, not {}", most, value));
  return value;
}

StepCounters parse_counters(const JsonFields& fields) {
  const std::int64_t steps = count(fields, "steps");
  return {.steps = steps,
          .updates = count(fields, "updates", steps),
          .futile_skips = static_cast<int>(count(fields, "futile_skips", kMostSmallCount / 2))};
}

LossScaler::State parse_scaler(const JsonFields& fields) {
  const auto scale = fields.get<double>("scale");
  if (scale < kSmallestOption || scale > kLargestOption) {
    fields.reject("scale", "must be positive, and within the range of fp32");
  }
  return {.scale = scale,
          .overflows_left = static_cast<int>(count(fields, "overflows_left", kMostSmallCount)),
          .clean_steps = static_cast<int>(count(fields, "clean_steps", kMostSmallCount))};
}

std::uint64_t parse_checksum(const JsonFields& file, const Json& value) {
  const std::string text = value.is_string() ? value.get<std::string>() : "";
  std::uint64_t checksum = 0;
  std::from_chars(text.data(), text.data() + text.size(), checksum, 16);
  if (hex(checksum) != text) file.reject("checksums", fmt::format("holds {}, which is no checksum", describe(value)));
  return checksum;
}

std::vector<FileRecord> parse_files(const JsonFields& manifest, std::string_view key, bool (*allowed)(std::string_view),
                                    std::int64_t most_bytes) {
  std::vector<FileRecord> records;
  std::set<std::string> names;
  for (const Json& element : manifest.array(key)) {
    const JsonFields file(element, fmt::format("{}: {}[{}]", manifest.where(), key, records.size()));
    FileRecord record{.name = file.get<std::string>("name"), .bytes = count(file, "bytes", most_bytes)};
    if (!allowed(record.name)) file.reject("name", fmt::format("cannot be {}", describe(Json(record.name))));
    if (!names.insert(record.name).second) file.reject("name", "is listed twice");
    for (const Json& checksum : file.array("checksums")) record.checksums.push_back(parse_checksum(file, checksum));
    if (std::ssize(record.checksums) != span_count(record.bytes)) file.reject("checksums", "do not cover the file");
    most_bytes -= record.bytes;
    records.push_back(std::move(record));
  }
  return records;
}

Shape parse_shape(const JsonFields& parameter) {
  if (parameter.array("shape").size() > kMostDimensions) {
    parameter.reject("shape", fmt::format("has more than {} dimensions", kMostDimensions));
  }
  Shape shape;
  std::int64_t most = kMostCount;
  for (const Json& length : parameter.array("shape")) {
    if (!length.is_number_unsigned() || length.get<std::uint64_t>() > static_cast<std::uint64_t>(most)) {
      parameter.reject("shape", fmt::format("cannot hold {}", describe(length)));
    }
    shape.push_back(length.get<std::int64_t>());
    most /= std::max<std::int64_t>(shape.back(), 1);
  }
  return shape;
}

const Encoding& parse_encoding(const JsonFields& parameter, const Field& field) {
  const auto name = parameter.get<std::string>(field.name);
  const auto* encoding = std::ranges::find(kEncodings, name, &Encoding::name);
  const bool is_master = &field == &kFields[kMasterField];
  if (encoding == kEncodings.end() || (is_master && size_of(encoding->dtype) == 1)) {
    parameter.reject(field.name, fmt::format("cannot be {}", describe(Json(name))));
  }
  return *encoding;
}

ParameterRecord parse_parameter(const JsonFields& parameter, std::int64_t files) {
  ParameterRecord record{.shape = parse_shape(parameter)};
  for (std::size_t i = 0; i < kFields.size(); ++i) record.encodings[i] = &parse_encoding(parameter, kFields[i]);
  std::int64_t end = 0;
  for (const Json& element : parameter.array("pieces")) {
    const JsonFields piece(element, parameter.where());
    const BlockRange blocks{count(piece, "begin"), count(piece, "end")};
    if (blocks.begin != end || blocks.size() <= 0) parameter.reject("pieces", "overlap or leave a gap");
    record.pieces.push_back({.file = count(piece, "file", files - 1), .blocks = blocks});
    end = blocks.end;
  }
  if (end != ceil_div(numel_of(record.shape), kStateBlockSize)) parameter.reject("pieces", "do not cover the shape");
  return record;
}

Manifest parse_version_1(const JsonFields& fields) {
  Manifest manifest{.counters = parse_counters(fields.object("progress")),
                    .files = parse_files(fields, "files", is_tensor_file_name, kMostCount),
                    .attachments = parse_files(fields, "attachments", is_attachment_name, kMostAttachedBytes)};
  if (fields.find("loss_scaler") != nullptr) manifest.loss_scaler = parse_scaler(fields.object("loss_scaler"));
  for (const Json& element : fields.array("parameters")) {
    const JsonFields parameter(element, fmt::format("{}: parameters[{}]", fields.where(), manifest.parameters.size()));
    const auto name = parameter.get<std::string>("name");
    if (name.size() > kLongestParameterName) {
      parameter.reject("name", fmt::format("has more than {} bytes", kLongestParameterName));
    }
    ParameterRecord record = parse_parameter(parameter, std::ssize(manifest.files));
    if (!manifest.parameters.emplace(name, std::move(record)).second) parameter.reject("name", "is listed twice");
  }
  return manifest;
}

}  // namespace

bool is_attachment_name(std::string_view name) {
  const std::string lower = ascii::lower(name);  // Some file systems ignore case.
  return is_file_name(name) && lower != kManifestName && !lower.ends_with(kTensorFileSuffix);
}

std::string seal_manifest(std::string_view body) {
  return fmt::format("{}{}{}{}", kSignature, hex(checksum_of(body)), kSealEnd, body);
}

std::string encode_manifest(const Manifest& manifest) {
  return seal_manifest(fmt::format(R"( "version": {},
 "progress": {},
 "loss_scaler": {},
 "files": {},
 "attachments": {},
 "parameters": {}}}
)",
                                   kVersion, encode(manifest.counters), encode(manifest.loss_scaler),
                                   encode(manifest.files), encode(manifest.attachments), encode(manifest.parameters)));
}

Manifest parse_manifest(std::string_view text, const std::filesystem::path& file) {
  // The checksum comes first, so that a flipped bit in the version does not pass for a newer format.
  const std::string_view body = text.substr(std::min(kSealBytes, text.size()));
  if (seal_manifest(body) != text) fail_damaged(file, "the manifest does not match its checksum");

  Manifest manifest;
  std::int64_t version = 0;
  try {
    const Json json = parse_json(text, file.string());
    const JsonFields fields(json, file.string());
    version = count(fields, "version");
    if (version == 0) fields.reject("version", "cannot be 0");
    if (version == 1) manifest = parse_version_1(fields);
  } catch (const InputError& error) {
    fail<DamagedCheckpointError>("{} (the checkpoint is damaged)", error.what());
  }
  if (version > kVersion) {
    fail<InputError>("{}: the checkpoint has format version {}, and this fp8train reads up to {}; use a newer fp8train",
                     file.string(), version, kVersion);
  }
  manifest.checksum = checksum_of(body);
  return manifest;
}

Manifest read_manifest(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / kManifestName;
  require_file(path);
  const InputFile file(path);
  if (file.size() > kMostManifestBytes) {
    fail_damaged(path, "the manifest has {} bytes, and none has more than {}", file.size(), kMostManifestBytes);
  }
  std::string text(file.size(), '\0');
  file.read(0, std::as_writable_bytes(std::span(text)));
  return parse_manifest(text, path);
}

}  // namespace fp8train::checkpoint
