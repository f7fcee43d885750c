#include "hub/export_folder.hpp"

#include "fp8train/error.hpp"
#include "hub/saving.hpp"
#include "support/catch.hpp"

namespace fp8train::test {
namespace {

namespace fs = std::filesystem;

TEST_CASE("an export that ends while its files move up is completed later") {
  const ModelCopy output("untied");
  const ModelCopy source;
  source.write("additional_chat_templates/tool_use.jinja", "for tools");
  const TempDir fresh;
  convert(source.path(), {.folder = fresh.path()});
  const fs::path obstacle = output.path() / GENERATE(as<std::string>(), "config.json", "generation_config.json");
  {
    StagedExport staged(output.path());
    for (const auto& [name, content] : files_in(fresh.path()))
      if (is_file(fresh.path() / name)) write_file(staged.add(name), content);
    fs::remove(obstacle);
    fs::create_directory(obstacle);
    CHECK_THROWS_AS(staged.commit(), Error);
  }
  fs::remove(obstacle);
  CHECK_THROWS_AS(Loaded(output.path()), InputError);

  CHECK(has_interrupted_export(output.path()));

  SECTION("by the next to write there") { finish_interrupted_export(output.path()); }
  SECTION("by an export that then fails") { const StagedExport abandoned(output.path()); }
  CHECK(files_in(output.path()) == files_in(fresh.path()));
}

TEST_CASE("an export is not completed over a model and touches nothing outside its folder") {
  const TempDir dir;
  const fs::path outside = dir.write("outside", "");
  dir.write("model/.export.incomplete/.obsolete", "../outside\n" + outside.string() + '\n');
  dir.write("model/.export.incomplete/model.safetensors", "staged");
  const fs::path weights = dir.write("model/model.safetensors", "the user's");
  CHECK_FALSE(has_interrupted_export(dir.path() / "model"));

  fs::remove(weights);
  finish_interrupted_export(dir.path() / "model");
  CHECK(read_file(weights) == "staged");
  CHECK(is_file(outside));
}

TEST_CASE("completing an export follows no link to a folder") {
  const TempDir dir;
  const fs::path outside = dir.write("outside/tool_use.jinja", "the user's");
  dir.write("model/.export.incomplete/.obsolete", "additional_chat_templates/tool_use.jinja\n");
  dir.write("model/.export.incomplete/model.safetensors", "staged");
  const fs::path parent = dir.path() / GENERATE(as<std::string>(), "model", "model/.export.incomplete");
  fs::create_directory_symlink(outside.parent_path(), parent / "additional_chat_templates");
  finish_interrupted_export(dir.path() / "model");
  CHECK(read_file(dir.path() / "model/model.safetensors") == "staged");
  CHECK(read_file(outside) == "the user's");
}

}  // namespace
}  // namespace fp8train::test
