#include "trainer/format.hpp"
#include "apps/fp8train/console.hpp"
#include "support/catch.hpp"

namespace fp8train::cli {
namespace {

TEST_CASE("sizes take the unit that suits them") {
  CHECK(trainer::byte_size(762) == "762 B");
  CHECK(trainer::byte_size(352'824'413) == "352.8 MB");
  CHECK(trainer::byte_size(2'000'000'000'000'000) == "2.0 PB");
}

TEST_CASE("times and bars keep their form at the extremes") {
  CHECK(clock_time(0) == "0:00");
  CHECK(clock_time(59.6) == "1:00");
  CHECK(clock_time(3723) == "1:02:03");
  CHECK(progress_bar(0, 0) == "[>               ]");
  CHECK(progress_bar(1, 2) == "[========>       ]");
  CHECK(progress_bar(3, 2) == "[================]");
}

}  // namespace
}  // namespace fp8train::cli
