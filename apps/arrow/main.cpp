// fp8train-arrow prints the rows of the Parquet or Arrow file on its standard input, for src/data/arrow_records.cpp.
//
// It is a program of its own so that only runs which need Apache Arrow load it, with whichever libstdc++ it was built
// for, and so that a damaged file can neither crash a run nor take its memory. Each line of its output is one of:
//
//     {...}     a row
//     @BYTES    about how much of the file has been read
//     .         the end of an intact file
//
// Anything else, on standard error, says why it stopped.
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/record_batch.h>
#include <parquet/arrow/reader.h>
#include <parquet/file_reader.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

#include "apps/arrow/json_row.hpp"

namespace fp8train::arrow_reader {
namespace {

using namespace std::string_view_literals;
using File = std::shared_ptr<arrow::io::RandomAccessFile>;

/// A page is decoded all at once, and writers put up to 1024 documents of any length into one.
constexpr rlim_t kMaxMemoryGiB = 2;
constexpr std::uint32_t kMaxFooterMiB = 128;
constexpr std::int64_t kRowsInBatch = 64;
constexpr std::int64_t kReadBufferBytes = 1 << 16;

/// Run lengths let a few bytes stand for any number of rows. Real data comes near the ratio only if short rows share a
/// long value, such as a system prompt.
constexpr std::int64_t kMaxExpansion = 10'000;
constexpr std::int64_t kAlwaysAllowedBytes = std::int64_t{4} << 30;
constexpr std::int64_t kShortestRowBytes = R"({"text":"a"})"sv.size();

constexpr std::string_view kParquetMagic = "PAR1";
constexpr std::string_view kArrowFileMagic = "ARROW1";
constexpr std::string_view kArrowStreamEnd = "\xFF\xFF\xFF\xFF\0\0\0\0"sv;

void check(const arrow::Status& status) {
  // Parquet's reader turns every exception into an IOError with its text.
  if (status.IsOutOfMemory() || status.message().find("Out of memory") != std::string::npos ||
      status.message().find("bad_alloc") != std::string::npos)
    throw std::bad_alloc();
  if (!status.ok()) throw std::runtime_error(status.message());
}

template <class T>
T value_of(arrow::Result<T> result) {
  check(result.status());
  return std::move(result).ValueUnsafe();
}

void print(std::string_view text) {
  // A failure means that the run has ended.
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size()) std::_Exit(EXIT_FAILURE);
}

class Table {
 public:
  explicit Table(File file) : file_(std::move(file)), size_(value_of(file_->GetSize())) {}

  void print_rows() {
    const std::string start = read(0, kArrowFileMagic.size());
    if (start.starts_with(kParquetMagic)) {
      print_parquet();
    } else if (start == kArrowFileMagic) {
      print_arrow_file();
    } else {
      print_arrow_stream();
    }
    print(".\n");
  }

 private:
  std::string read(std::int64_t offset, std::size_t count) const {
    return value_of(file_->ReadAt(std::max<std::int64_t>(offset, 0), static_cast<std::int64_t>(count)))->ToString();
  }

  void require_end(std::string_view end, const std::string& type) const {
    if (size_ <= std::ssize(end) || read(size_ - std::ssize(end), end.size()) != end)
      throw Refusal("the " + type + " file is cut off; fetch or write it again");
  }

  void require_modest_expansion(std::int64_t count, std::int64_t bytes_each = 1) const {
    if (count > (kAlwaysAllowedBytes + kMaxExpansion * size_) / bytes_each)
      throw Refusal("the file expands to more than " + std::to_string(kMaxExpansion) +
                    " times its size; if you trust it, write it again as JSON Lines");
  }

  void print_batch(const arrow::RecordBatch& batch) {
    require_modest_expansion(batch.num_rows(), kShortestRowBytes);
    for (std::int64_t row = 0; row < batch.num_rows(); ++row) {
      const std::string line = json_row(batch, row) + '\n';
      require_modest_expansion(printed_ += std::ssize(line));
      print(line);
    }
  }

  void print_progress(std::int64_t done, std::int64_t total) const {
    const double share = static_cast<double>(done) / static_cast<double>(std::max({done, total, std::int64_t{1}}));
    print('@' + std::to_string(static_cast<std::int64_t>(share * static_cast<double>(size_))) + '\n');
  }

  std::unique_ptr<parquet::arrow::FileReader> open_parquet() const {
    require_end(kParquetMagic, "Parquet");
    std::uint32_t footer = 0;
    read(size_ - std::ssize(kParquetMagic) - std::int64_t{sizeof(footer)}, sizeof(footer))
        .copy(reinterpret_cast<char*>(&footer), sizeof(footer));
    if (footer > kMaxFooterMiB << 20)
      throw Refusal("the Parquet file's footer has more than " + std::to_string(kMaxFooterMiB) +
                    " MiB; unless the file is damaged, write it with fewer row groups");

    // By default, an entire row group is read at once.
    parquet::ReaderProperties pages;
    pages.enable_buffered_stream();
    pages.set_buffer_size(kReadBufferBytes);
    pages.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties batches;
    batches.set_pre_buffer(false);
    batches.set_batch_size(kRowsInBatch);
    batches.set_arrow_extensions_enabled(true);

    parquet::arrow::FileReaderBuilder builder;
    check(builder.Open(file_, pages));
    return value_of(builder.properties(batches)->Build());
  }

  void print_parquet() {
    const std::unique_ptr<parquet::arrow::FileReader> reader = open_parquet();
    const std::int64_t total = reader->parquet_reader()->metadata()->num_rows();
    require_modest_expansion(total, kShortestRowBytes);
    std::int64_t done = 0;
    // Arrow cannot read a nested dictionary in a batch that spans two row groups.
    for (int group = 0; group < reader->num_row_groups(); ++group) {
      const auto batches = value_of(reader->GetRecordBatchReader(std::vector{group}));
      while (const auto batch = value_of(batches->Next())) {
        check(batch->Validate());
        print_batch(*batch);
        print_progress(done += batch->num_rows(), total);
      }
    }
    if (done != total)
      throw std::runtime_error("it has " + std::to_string(done) + " rows in place of " + std::to_string(total));
  }

  static arrow::ipc::IpcReadOptions on_one_thread() {
    arrow::ipc::IpcReadOptions options;
    options.use_threads = false;
    return options;
  }

  void print_arrow_file() {
    require_end(kArrowFileMagic, "Arrow");
    const auto reader = value_of(arrow::ipc::RecordBatchFileReader::Open(file_, on_one_thread()));
    for (int index = 0; index < reader->num_record_batches(); ++index) {
      const auto batch = value_of(reader->ReadRecordBatch(index));
      check(batch->ValidateFull());  // Offsets come straight from the file.
      print_batch(*batch);
      print_progress(index + 1, reader->num_record_batches());
    }
  }

  void print_arrow_stream() {
    require_end(kArrowStreamEnd, "Arrow");  // Arrow itself takes a cut between two batches for the end.
    check(file_->Seek(0));
    // Streams that were joined with cat follow one another.
    while (value_of(file_->Tell()) < size_) {
      const auto reader = value_of(arrow::ipc::RecordBatchStreamReader::Open(file_, on_one_thread()));
      while (const auto batch = value_of(reader->Next())) {
        check(batch->ValidateFull());
        print_batch(*batch);
        print_progress(value_of(file_->Tell()), size_);
      }
    }
  }

  File file_;
  std::int64_t size_;
  std::int64_t printed_ = 0;
};

void limit_resources() {
  const rlimit no_core_dump{};
  setrlimit(RLIMIT_CORE, &no_core_dump);
  const rlimit memory{.rlim_cur = kMaxMemoryGiB << 30, .rlim_max = kMaxMemoryGiB << 30};
  setrlimit(RLIMIT_AS, &memory);                     // It fails only if the limit is lower already.
  setenv("ARROW_DEFAULT_MEMORY_POOL", "system", 1);  // The others reserve much of that limit in advance.
}

/// Returns what is wrong, or "".
std::string print_standard_input() try {
  limit_resources();
  Table(value_of(arrow::io::ReadableFile::Open(STDIN_FILENO))).print_rows();
  return "";
} catch (const Refusal& refusal) {
  return refusal.what();
} catch (const std::bad_alloc&) {
  return "a page or a batch of rows needs more than " + std::to_string(kMaxMemoryGiB) +
         " GiB of memory; unless the file is damaged, write it with smaller ones";
} catch (const std::exception& error) {
  return std::string("the file is damaged (") + error.what() + "); fetch or write it again";
}

}  // namespace
}  // namespace fp8train::arrow_reader

int main(int argc, char** /*argv*/) {
  std::string problem = argc > 1 ? "usage: fp8train-arrow < FILE" : fp8train::arrow_reader::print_standard_input();
  std::fflush(stdout);
  if (problem.empty()) return EXIT_SUCCESS;
  std::ranges::replace(problem, '\n', ' ');
  std::fprintf(stderr, "%s\n", problem.c_str());
  return EXIT_FAILURE;
}
