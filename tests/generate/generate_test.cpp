#include "generate/generate.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "fp8train/error.hpp"
#include "generate/sampling.hpp"
#include "models/fixture.hpp"
#include "support/catch.hpp"

namespace fp8train::test {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

Generation run(Loaded& loaded, const GenerationOptions& options, const Tokens& prompt = {5, 17}) {
  return generate(*loaded.model, loaded.engine, loaded.runtime.device(), prompt, options);
}

/// How often each of the tokens with probabilities 0.2, 0.5, 0 and 0.3 comes up, over evenly spread random numbers.
std::vector<float> shares(const SamplingOptions& options) {
  constexpr int kDraws = 1024;
  const std::vector<float> logits = {std::log(2.0F), std::log(5.0F), -kInfinity, std::log(3.0F)};
  std::vector<float> result(logits.size());
  for (int i = 0; i < kDraws; ++i) result.at(sample_token(logits, options, (i + 0.5) / kDraws)) += 1.0F / kDraws;
  return result;
}

TEST_CASE("sampling follows the temperature and the nucleus") {
  constexpr double kTolerance = 2e-3;
  CHECK(largest_gap(shares({.temperature = 1}), {0.2F, 0.5F, 0, 0.3F}) < kTolerance);
  CHECK(largest_gap(shares({.temperature = 0.5}), {4 / 38.0F, 25 / 38.0F, 0, 9 / 38.0F}) < kTolerance);
  CHECK(largest_gap(shares({.temperature = 1, .top_p = 0.6}), {0, 0.625F, 0, 0.375F}) < kTolerance);
  for (const SamplingOptions& greedy : {SamplingOptions{0, 1}, SamplingOptions{1e-300, 1}, SamplingOptions{1, 1e-9}})
    CHECK(shares(greedy) == std::vector<float>{0, 1, 0, 0});
}

TEST_CASE("logits that are not finite are an error") {
  for (const float bad : {std::nanf(""), kInfinity})
    CHECK_THROWS_AS(sample_token(std::vector{1.0F, bad}, {}, 0), Error);
}

TEST_CASE("the likeliest token and a NaN are found anywhere in a vocabulary") {
  for (std::int32_t place = 0; place < 37; ++place) {
    std::vector<float> logits(37, -2);
    logits[place] = logits.back() = -1;
    CHECK(sample_token(logits, {}, 0) == place);
    logits[place] = std::nanf("");
    CHECK_THROWS_AS(sample_token(logits, {}, 0), Error);
  }
}

TEST_CASE("a sampled reply is streamed and depends on the seed alone") {
  Loaded gpt2(fixture_path("tied"));
  Tokens streamed;
  GenerationOptions options{.max_new_tokens = 8, .temperature = 5, .seed = 1};
  options.on_token = [&](std::int32_t token) { streamed.push_back(token); };
  const Generation first = run(gpt2, options);
  CHECK(first.stop_reason == StopReason::MaxNewTokens);
  CHECK(first.tokens.size() == 8);
  CHECK(std::set(first.tokens.begin(), first.tokens.end()).size() > 4);
  CHECK(streamed == first.tokens);
  CHECK(run(gpt2, options).tokens == first.tokens);
  options.seed = 2;
  CHECK(run(gpt2, options).tokens != first.tokens);
}

TEST_CASE("a reply ends before an EOS or a stop token") {
  const ModelCopy copy;
  Loaded gpt2(copy.path());
  GenerationOptions options{.max_new_tokens = 8, .temperature = 5, .seed = 1};
  const Tokens complete = run(gpt2, options).tokens;
  const std::int32_t end = complete.at(3);
  const Tokens expected(complete.begin(), std::find(complete.begin(), complete.end(), end));

  copy.change_config("{\"eos_token_id\": " + std::to_string(end) + "}");
  Loaded with_eos(copy.path());
  CHECK(run(with_eos, options).tokens == expected);
  CHECK(run(with_eos, options).stop_reason == StopReason::EndOfText);
  options.stop_tokens = {end};
  CHECK(run(gpt2, options).tokens == expected);
}

TEST_CASE("an empty prompt starts from BOS") {
  Loaded gpt2(fixture_path("untied"));
  CHECK(run(gpt2, {.max_new_tokens = 3}, {}).tokens == run(gpt2, {.max_new_tokens = 3}, {1}).tokens);
}

TEST_CASE("a bad prompt or generation option is named") {
  Loaded gpt2(fixture_path("tied"));
  CHECK_THROWS_WITH(run(gpt2, {}, Tokens(16)), mentions("16 positions"));
  CHECK_THROWS_WITH(run(gpt2, {}, {-1}), mentions("token id -1"));
  CHECK_THROWS_WITH(run(gpt2, {.max_new_tokens = -1}), mentions("max_new_tokens"));
  CHECK_THROWS_WITH(run(gpt2, {.temperature = -1}), mentions("temperature"));
  CHECK_THROWS_WITH(run(gpt2, {.top_p = 0}), mentions("top_p"));
  CHECK_THROWS_WITH(run(gpt2, {.top_p = std::nan("")}), mentions("top_p"));
}

}  // namespace
}  // namespace fp8train::test
