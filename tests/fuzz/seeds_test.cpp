#include <random>

#include "fuzz/targets.hpp"
#include "io/files.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"

namespace fp8train {
namespace {

TEST_CASE("each parser accepts its seeds, and reads or refuses them when they are damaged") {
  constexpr int kDamages = 20;
  for (const fuzz::Target& target : fuzz::targets()) {
    CAPTURE(std::string(target.name));
    int refused = 0;
    for (const auto& seed : std::filesystem::directory_iterator(test::source_path("tests/fuzz/seeds") / target.name)) {
      CAPTURE(seed.path());
      const std::string complete = read_file(seed.path());
      CHECK_NOTHROW(target.read(complete));
      std::mt19937 random(complete.size());
      for (int damage = 0; damage < kDamages; ++damage) {
        std::string bytes = complete;
        const std::size_t place = random() % bytes.size();
        if (damage % 2 == 0) bytes.resize(place);
        if (damage % 2 == 1) bytes[place] = static_cast<char>(random());
        refused += target.accepts(bytes) ? 0 : 1;
      }
    }
    CHECK(refused > 0);
  }
}

}  // namespace
}  // namespace fp8train
