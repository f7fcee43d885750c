#include "core/printable.hpp"

#include "fp8train/error.hpp"
#include "support/catch.hpp"

namespace fp8train {
namespace {

TEST_CASE("what could steer a terminal is shown as an escape") {
  CHECK(printable("Côte 東京 🙂") == "Côte 東京 🙂");
  CHECK(printable("a\x1b[2J\r\n\t\x7f") == R"(a\x1b[2J\r\n\t\x7f)");
  CHECK(printable(std::string("a\0b", 3)) == R"(a\x00b)");
  CHECK(printable("\xc2\x9b") == R"(\u009b)");
  CHECK(printable(std::string{'\xe2', '\x80', '\xae'}) == R"(\u202e)");
  CHECK(printable("\x9b\xe6\x9d") == R"(\x9b\xe6\x9d)");
  CHECK(printable("a\n\tb\r", LineBreaks::Keep) == "a\n\tb\\r");
}

TEST_CASE("an error's message is safe to print and stays the same when it is passed on") {
  const InputError error(std::string("unknown key '\x1b[2J\0'", 19));
  CHECK(std::string(error.what()) == R"(unknown key '\x1b[2J\x00')");
  CHECK(std::string(Error(error.what()).what()) == error.what());
}

}  // namespace
}  // namespace fp8train
