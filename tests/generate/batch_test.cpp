// Several sequences in one pass, and a cache that is kept between requests.
#include <algorithm>

#include "backend/watched_backend.hpp"
#include "generate/generate.hpp"
#include "models/fixture.hpp"
#include "support/catch.hpp"

namespace fp8train::test {
namespace {

std::filesystem::path model_of_family(const std::string& name) {
  return name == "gpt2" ? fixture_path("tied") : source_path("tests/fixtures/families") / name;
}

/// Windows, learned positions, LongRoPE, shared keys, experts and recurrent layers.
auto each_kind_of_cache() {
  return Catch::Generators::values<std::string>(
      {"gpt2", "opt", "llama", "mistral", "phi3", "gemma3", "gemma4", "gemma4_moe", "qwen3_moe", "qwen3_5_moe"});
}

Tokens prompt_of(std::int32_t length, std::int32_t salt) {
  Tokens tokens;
  for (std::int32_t i = 0; i < length; ++i) tokens.push_back(3 + (7 * i + 11 * salt) % 47);
  return tokens;
}

struct BatchRun {
  std::vector<Generation> replies;
  std::int64_t most_at_once = 0;
};

/// Sampled replies of different limits, to prompts of different lengths, some of which start alike.
BatchRun run_batch(Loaded& loaded, const BatchLimits& limits) {
  const Tokens lengths = {3, 1, 12, 7, 2, 9, 5, 15};
  BatchRun run{.replies = std::vector<Generation>(lengths.size())};
  std::int64_t in_pass = 0;
  Generator generator(*loaded.model, loaded.engine, loaded.runtime.device(), limits);
  for (std::int32_t i = 0; i < std::ssize(lengths); ++i) {
    generator.add({.prompt = prompt_of(lengths[i], i % 3),
                   .options = {.max_new_tokens = 9 - i % 3 * 2,
                               .temperature = 1,
                               .seed = static_cast<std::uint64_t>(i),
                               .on_token = [&](std::int32_t) { ++in_pass; }},
                   .on_done = [&run, i](Generation reply) { run.replies[i] = std::move(reply); }});
  }
  while (!generator.is_idle()) {
    generator.step();
    run.most_at_once = std::max(run.most_at_once, std::exchange(in_pass, 0));
  }
  return run;
}

TEST_CASE("a sequence's reply does not depend on the others in its batch") {
  const std::string family = GENERATE(each_kind_of_cache());
  Loaded loaded(model_of_family(family));
  const BatchRun alone = run_batch(loaded, {.sequences = 1});
  CHECK(alone.most_at_once == 1);
  for (const std::int64_t sequences : {3, 8}) {
    const BatchRun together = run_batch(loaded, {.sequences = sequences});
    CHECK(together.most_at_once >= 3);
    CHECK(together.most_at_once <= sequences);
    for (std::size_t i = 0; i < alone.replies.size(); ++i) {
      CAPTURE(family, sequences, i);
      CHECK(together.replies[i].tokens == alone.replies[i].tokens);
      CHECK(together.replies[i].stop_reason == alone.replies[i].stop_reason);
    }
  }
}

TEST_CASE("one pass gives each cached sequence the logits of its own text") {
  const std::string family = GENERATE(each_kind_of_cache());
  CAPTURE(family);
  Loaded loaded(model_of_family(family));
  // They lie on both sides of LongRoPE's limit, and the last has nothing cached.
  const std::vector<Tokens> texts = {prompt_of(13, 0), prompt_of(3, 1), prompt_of(7, 2), prompt_of(4, 3)};
  const std::vector<std::size_t> cached = {10, 2, 5, 0};
  std::vector<float> expected;
  for (const Tokens& text : texts) std::ranges::copy(loaded.logits(text), std::back_inserter(expected));

  const Engine::Evaluation evaluation(loaded.engine);
  std::vector<detail::KvCache> caches(texts.size());
  std::vector<Continuation> starts;
  std::vector<Continuation> ends;
  for (std::size_t i = 0; i < texts.size(); ++i) {
    if (cached[i] > 0) starts.push_back({std::span(texts[i]).first(cached[i]), &caches[i]});
    ends.push_back({std::span(texts[i]).subspan(cached[i]), &caches[i]});
  }
  loaded.model->next_logits(loaded.runtime.device(), starts);
  CHECK(largest_gap(loaded.model->next_logits(loaded.runtime.device(), ends), expected) < 1e-5);
}

TEST_CASE("memory limits a batch, but never below one sequence") {
  Loaded loaded(model_of_family("llama"));
  detail::KvCache cache;
  {
    const Engine::Evaluation evaluation(loaded.engine);
    loaded.extend(cache, Tokens{1});
  }
  CHECK(run_batch(loaded, {.sequences = 8, .bytes = 0}).most_at_once == 1);
  const std::int64_t some = run_batch(loaded, {.sequences = 8, .bytes = 3 * cache.bytes_for(16)}).most_at_once;
  CHECK(some > 1);
  CHECK(some < run_batch(loaded, {.sequences = 8}).most_at_once);
}

TEST_CASE("a kept cache changes no reply, whatever its text shares with the prompt") {
  const std::string family = GENERATE(each_kind_of_cache());
  Loaded loaded(model_of_family(family));
  const GenerationOptions options{.max_new_tokens = 2, .temperature = 1};
  const auto kept = std::make_shared<CachedText>();
  // Each prompt has so many tokens of the text before it, and then so many others.
  for (const auto& [shared, more] : {std::pair{0, 3}, {4, 1}, {6, 4}, {11, 1}, {10, 0}, {6, 4}, {5, 1}, {0, 2}}) {
    Tokens prompt = kept->tokens;
    prompt.resize(shared);
    std::ranges::copy(prompt_of(more, shared), std::back_inserter(prompt));
    const Tokens expected = generate(*loaded.model, loaded.engine, loaded.runtime.device(), prompt, options).tokens;
    Tokens reply = {-1};
    Generator generator(*loaded.model, loaded.engine, loaded.runtime.device());
    generator.add({.prompt = prompt,
                   .options = options,
                   .on_done = [&](const Generation& generation) { reply = generation.tokens; },
                   .earlier = kept});
    generator.finish();
    CAPTURE(family, shared, more);
    CHECK(reply == expected);
  }
}

TEST_CASE("only what neither a kept cache nor a running sequence has is computed") {
  std::int64_t most_rows = 0;
  const Runtime runtime(watched_device([&](const op::Operation& operation, Backend& real) {
    if (const auto* matmul = std::get_if<op::Matmul>(&operation)) most_rows = std::max(most_rows, matmul->a.size(0));
    real.run(operation);
  }));
  const std::unique_ptr<CausalLm> model = load_model(ModelFiles(model_of_family("llama")));
  Engine engine(runtime, *model, kFp32);
  const auto kept = std::make_shared<CachedText>();
  for (const auto& [length, computed] : {std::pair{8, 8}, {11, 3}, {11, 1}}) {
    Generator generator(*model, engine, runtime.device());
    generator.add({.prompt = prompt_of(length, 0),
                   .options = {.max_new_tokens = 1},
                   .on_done = [](const Generation&) {},
                   .earlier = kept});
    generator.finish();
    CHECK(std::exchange(most_rows, 0) == computed);
  }

  Generator generator(*model, engine, runtime.device(), {.sequences = 3});
  for (const std::int32_t length : {6, 8, 7})
    generator.add({.prompt = prompt_of(length, 0), .on_done = [](const Generation&) {}});
  for (const std::int64_t computed : {6, 2 + 1, 3}) {
    generator.step();
    CHECK(std::exchange(most_rows, 0) == computed);
  }
}

}  // namespace
}  // namespace fp8train::test
