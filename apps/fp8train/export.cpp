// fp8train export.

#include <CLI/CLI.hpp>

#include "apps/fp8train/commands.hpp"
#include "core/check.hpp"
#include "engine/checkpoint/checkpoint.hpp"
#include "hub/export.hpp"
#include "hub/export_folder.hpp"
#include "io/ascii.hpp"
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

void check_gguf_target(const fs::path& file, bool overwrite) {
  if (std::error_code ignored; fs::is_directory(file, ignored))
    fail<InputError>("--to: {} is a folder, but a name that ends in .gguf stands for a file", file.string());
  if (is_taken(file) && !overwrite)
    fail<InputError>("--to: the export would replace {}; choose another name, or pass --overwrite", file.string());
}

void run_export(const std::string& from, ExportOptions options, Console& console) {
  const HubOptions hub = trainer::hub_options(console);
  options.on_warning = [&](const std::string& message) { console.on_warning(message); };
  options.on_progress = [&](std::int64_t done, std::int64_t total) { console.on_progress("exporting", done, total); };
  const DType dtype = is_checkpoint(from) ? convert_checkpoint(trainer::read_checkpoint(from), hub, options)
                                          : convert_model(ModelFiles(from, hub), options);
  std::string_view format = dtype == DType::E4M3 ? "fp8" : to_string(dtype);
  if (options.gguf && options.gguf->quantizes) format = "q8_0";
  console.on_info(fmt::format("saved the model in {} to {}", format,
                              (options.gguf ? options.gguf->file : options.folder).string()));
}

}  // namespace

int export_command(const Words& words, Console& console) {
  namespace field = config::field;
  CLI::App app("Writes a model to serve. A LoRA adapter is merged into its base.", "fp8train export");
  std::string from;
  fs::path to;
  bool overwrite = false;
  std::optional<DType> dtype = DType::F32;  // Q8_0 is none, since no tensor here has it.
  const field::Choices<std::optional<DType>> dtypes = {
      {"fp32", DType::F32}, {"bf16", DType::BF16}, {"fp16", DType::F16}, {"fp8", DType::E4M3}, {"q8_0", std::nullopt}};
  add_field(app, "--from", field::folder_or_name(from),
            "A checkpoint, an adapter's folder, or a model's folder or hub name")
      ->required();
  add_field(app, "--to", field::path(to), "The folder to write, or FILE.gguf for llama.cpp")->required();
  add_field(app, "--dtype", field::choice(dtype, dtypes),
            "bf16, fp16 or fp32; for a folder also fp8 in blocks, and for GGUF q8_0")
      ->default_str("the source's");
  app.add_flag("--overwrite", overwrite, "Replace the file, or a model that the folder holds");
  if (!parse(app, words)) return kExitDone;
  ExportOptions options;
  if (app.count("--dtype") > 0) options.dtype = dtype;

  std::optional<FolderLock> lock;
  if (ascii::lower(to.extension().string()) == ".gguf") {
    if (dtype == DType::E4M3) fail<InputError>("--dtype: GGUF has no fp8; use q8_0, which is as small");
    check_gguf_target(to, overwrite);
    options.gguf = GgufTarget{.file = to, .quantizes = !dtype};
  } else {
    if (!dtype) fail<InputError>("--dtype: q8_0 is only for GGUF; give --to a name that ends in .gguf");
    if (is_file(to)) fail<InputError>("--to: {} is a file; name a folder, or a file that ends in .gguf", to.string());
    lock.emplace(to);
    finish_interrupted_export(to);
    check_target(to, overwrite);
    options.folder = to;
  }
  run_export(from, options, console);
  return kExitDone;
}

}  // namespace fp8train::cli
