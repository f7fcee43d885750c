// fp8train export.

#include <CLI/CLI.hpp>

#include "apps/fp8train/commands.hpp"
#include "core/check.hpp"
#include "engine/checkpoint/checkpoint.hpp"
#include "hub/export.hpp"
#include "hub/export_folder.hpp"
#include "io/files.hpp"
#include "io/lock.hpp"
#include "trainer/checkpoint_model.hpp"

namespace fp8train::cli {
namespace {

namespace fs = std::filesystem;

void check_target(const fs::path& folder, bool overwrite) {
  if (is_checkpoint(folder)) fail<InputError>("--to: {} holds a checkpoint; choose another folder", folder.string());
  if (const std::vector<fs::path> files = files_replaced_by_export(folder); !files.empty() && !overwrite)
    fail<InputError>("--to: the export would replace or remove {}; choose another folder, or pass --overwrite",
                     files.front().string());
}

void run_export(const std::string& from, ExportOptions options, Console& console) {
  const HubOptions hub = trainer::hub_options(console);
  options.on_warning = [&](const std::string& message) { console.on_warning(message); };
  options.on_progress = [&](std::int64_t done, std::int64_t total) { console.on_progress("exporting", done, total); };
  const DType dtype = is_checkpoint(from) ? convert_checkpoint(trainer::read_checkpoint(from), hub, options)
                                          : convert_model(ModelFiles(from, hub), options);
  console.on_info(fmt::format("saved the model in {} to {}", dtype == DType::E4M3 ? "fp8" : to_string(dtype),
                              options.folder.string()));
}

}  // namespace

int export_command(const Words& words, Console& console) {
  namespace field = config::field;
  CLI::App app("Writes a model to serve. A LoRA adapter is merged into its base.", "fp8train export");
  std::string from;
  ExportOptions options;
  bool overwrite = false;
  DType dtype = DType::F32;
  const field::Choices<DType> dtypes = {
      {"fp32", DType::F32}, {"bf16", DType::BF16}, {"fp16", DType::F16}, {"fp8", DType::E4M3}};
  add_field(app, "--from", field::folder_or_name(from),
            "A checkpoint, an adapter's folder, or a model's folder or hub name")
      ->required();
  add_field(app, "--to", field::path(options.folder), "The folder to write")->required();
  add_field(app, "--dtype", field::choice(dtype, dtypes),
            "bf16, fp16, fp32, or fp8 in blocks for vLLM and transformers")
      ->default_str("the source's");
  app.add_flag("--overwrite", overwrite, "Replace a model that the folder holds");
  if (!parse(app, words)) return kExitDone;
  if (app.count("--dtype") > 0) options.dtype = dtype;
  if (is_file(options.folder)) fail<InputError>("--to: {} is a file; name a folder", options.folder.string());
  const FolderLock lock(options.folder);
  finish_interrupted_export(options.folder);
  check_target(options.folder, overwrite);
  run_export(from, options, console);
  return kExitDone;
}

}  // namespace fp8train::cli
