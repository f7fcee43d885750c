#include "trainer/text_model.hpp"

#include <algorithm>
#include <array>

#include "backend/backend.hpp"
#include "core/check.hpp"
#include "hub/load.hpp"
#include "hub/vocabulary.hpp"
#include "trainer/format.hpp"
#include "trainer/new_tokens.hpp"
#include "trainer/output_dir.hpp"
#include "trainer/runtime.hpp"

namespace fp8train::trainer {

void require_equal_weights(const Runtime& runtime, const CausalLm& model, std::string_view name) {
  if (runtime.world_size() == 1) return;
  std::string mine;
  runtime.communicator()->together(
      "sampling the weights", [&] { mine = defining_keys(model.config()) + base_fingerprint(model).begin()->second; });
  if (const auto rank = first_differing_rank(runtime, "comparing the weights", mine))
    fail<InputError>("rank {} finds another model at {} than rank 0; give every rank the same files", *rank, name);
}

ModelSaver::ModelSaver(const RunConfig& config, Inputs& inputs, const CausalLm& model, Observer& observer)
    : config_(config),
      model_(model),
      observer_(observer),
      dtype_(config.save_dtype.value_or(config.lora_r > 0 ? DType::F32 : model.config().dtype)),
      source_(model, inputs.files()) {
  if (const std::vector<std::string> tokens = special_tokens_of(config); !tokens.empty())
    add_special_tokens(source_.companions, inputs.tokenizer(), tokens);
  note_data(inputs);
}

void ModelSaver::note_data(Inputs& inputs) {
  of_data_ = {};
  const bool is_named = config_.chat_template != NamedTemplate::OfModel;
  if (const std::optional<ChatTemplate> chat = is_named ? inputs.chat_template() : inputs.used_chat_template()) {
    of_data_.chat_template = chat->source();
    if (const std::optional<TokenId> end = chat->end_of_turn()) of_data_.stop_tokens.push_back(*end);
  }
  if (!inputs.trains_on_text()) return;  // Rows of ids do not say how they were made.
  if (inputs.trains_on_conversations())
    of_data_.prompt_format = PromptFormat{.template_kwargs = config_.chat_template_kwargs};
  if (inputs.teaches_plain_prompts()) of_data_.prompt_format = PromptFormat{.plain = true};
  // Texts and completions end in the tokenizer's EOS, whatever the model's config says.
  if (const std::optional<TokenId> eos = inputs.tokenizer().eos_id()) of_data_.stop_tokens.push_back(*eos);
}

void ModelSaver::save(const Runtime& runtime, const Engine& engine, const std::filesystem::path& folder) {
  const auto write = [&](DType dtype) {
    ExportOptions chosen = options(folder);
    chosen.dtype = dtype;
    export_model(runtime, model_, engine, source_, chosen);
    dtype_ = dtype;
    observer_.on_info(fmt::format("saved the {} in {} to {}", config_.lora_r > 0 ? "adapter" : "model",
                                  to_string(dtype), chosen.folder.string()));
    if (config_.lora_r > 0 && model_.config().with_towers != nullptr)
      observer_.on_info("to use it in PEFT, load its base with AutoModelForImageTextToText");
  };
  try {
    write(dtype_);
  } catch (const RangeError& error) {
    // Training can carry a weight beyond FP16's range, which must not cost the model.
    observer_.on_warning(fmt::format("{}; trying fp32 instead", error.what()));
    write(DType::F32);
  }
}

ExportOptions ModelSaver::options(const std::filesystem::path& folder) const {
  ExportOptions result = of_data_;
  result.folder = std::filesystem::absolute(folder);
  result.dtype = dtype_;
  result.on_progress = [this](auto done, auto total) { observer_.on_progress("saving", done, total); };
  result.on_warning = [this](const std::string& message) { observer_.on_warning(message); };
  return result;
}

std::unique_ptr<TextModel> open_text_model(const TaskContext& context) {
  const bool training = context.options.training;
  if (context.options.assumed_rows) return std::make_unique<TextModel>(context);
  if (training) require_files(context.config, Split::Train);
  if (!training || context.config.names_validation_data()) require_files(context.config, Split::Validation);
  return std::make_unique<TextModel>(context);
}

TextModel::TextModel(const TaskContext& context)
    : context_(context),
      inputs_(context.config, context.observer, context.options.commit,
              context.options.training ? ModelUse::Train : ModelUse::Run) {
  const auto& [config, runtime, observer, options] = context;
  if (options.date) inputs_.set_chat_date(*options.date);
  const EngineOptions& engine = config.engine;
  info_ = {.description = config.model_name_or_path + (options.training && config.from_scratch ? " from scratch" : ""),
           .config_keys = defining_keys(inputs_.model_config()),
           .commit = inputs_.files().commit().value_or(""),
           .max_length = inputs_.max_length(),
           .save_dtype = config.save_dtype,
           // It is not served in FP8, whose casts can add several percent to a loss.
           .serving_precision =
               engine.precision == Precision::FP8 ? precision_of(engine.fp8.compute_dtype) : engine.precision};
}

void TextModel::expect_checkpoint(const Attachments& saved, const std::string& name) {
  token_rows_ = read_token_rows_attachment(saved, name);
}

std::unique_ptr<CausalLm> TextModel::initial_model() { return inputs_.trainable_model(token_rows_); }

Engine& TextModel::load_frozen(std::unique_ptr<CausalLm> model, const EngineOptions& options) {
  saver_.reset();
  running_.reset();
  // Training's pinned memory is in pieces of other sizes.
  if (const auto host = backend_of(context_.runtime.device()).pinned_host())
    backend_of(*host).pool().release_idle_segments();
  for (const NamedParameter& named : model->parameters()) named.parameter.freeze();
  return running_.emplace(context_.runtime, std::move(model), options).engine();
}

void TextModel::check_output_dir() const {
  const RunConfig& config = context_.config;
  if (config.lora_r > 0) check_adapter_folder(config.output_dir, inputs_.files());
  if (const ModelFiles* base = inputs_.files().base()) check_adapter_folder(config.output_dir, *base);
}

Engine& TextModel::load_shapes(const Runtime& planned, const RunConfig& config, const EngineOptions& options,
                               Weights weights) {
  check_output_dir();
  std::unique_ptr<CausalLm> model = inputs_.model_shapes(config, token_rows_);
  if (weights == Weights::Frozen) {
    for (const NamedParameter& named : model->parameters()) named.parameter.freeze();
  }
  return running_.emplace(planned, std::move(model), options).engine();
}

Engine& TextModel::load(const EngineOptions& options) {
  const RunConfig& config = context_.config;
  std::unique_ptr<CausalLm> model;
  context_.runtime.communicator()->together("opening the model", [&] {
    if (!context_.options.training) {
      if (holds_model(config.output_dir) && !is_same_file(config.model_name_or_path, config.output_dir))
        context_.observer.on_info("for the trained model, add --model_name_or_path " + config.output_dir.string());
      model = inputs_.frozen_model();
      return;
    }
    check_output_dir();
    model = initial_model();
    saver_.emplace(config, inputs_, *model, context_.observer);
    info_.save_dtype = saver_->dtype();
    info_.saved_bytes = saver_->bytes();
    if (context_.runtime.rank() == 0) info_.attachments = saver_->attachments();
  });
  require_equal_weights(context_.runtime, *model, config.model_name_or_path);
  return running_.emplace(context_.runtime, std::move(model), options).engine();
}

Engine& TextModel::load_saved(const EngineOptions& options) {
  const RunConfig& config = context_.config;
  // An FP32 file holds exactly the values that the Engine has.
  if (options.precision == config.engine.precision && saver_->dtype() == DType::F32) return running_->engine();
  std::unique_ptr<CausalLm> model;
  context_.runtime.communicator()->together("opening the saved model", [&] {
    model = load_model(ModelFiles(std::filesystem::absolute(config.output_dir), hub_options(context_.observer)));
  });
  return load_frozen(std::move(model), options);
}

void TextModel::answer_sample_prompts() {
  const std::vector<std::string>& prompts = context_.config.sample_prompts;
  if (prompts.empty()) return;
  std::string problem;
  {
    // The other ranks wait at its end, and meanwhile take part in gathering the weights.
    const Engine::Evaluation evaluation(running_->engine());
    for (std::size_t index = 0; context_.runtime.rank() == 0 && index < prompts.size() && problem.empty(); ++index) {
      try {
        if (samples_.empty()) sample_template_ = template_of_run(inputs_);
        if (index < samples_.size()) {
          samples_[index].after = answer(index);
        } else {
          samples_.push_back({.prompt = prompts[index], .before = answer(index)});
        }
      } catch (const InputError& error) {
        problem = fmt::format("{}, item {}: {}", context_.config.where("sample_prompts"), index + 1, error.what());
      }
    }
  }
  on_first_rank(context_.runtime, "answering sample_prompts", [&] {
    if (!problem.empty()) throw InputError(problem);
    context_.observer.on_samples(samples_);
  });
}

void TextModel::simulate_sample_prompts() {
  const RunConfig& config = context_.config;
  if (config.sample_prompts.empty() || context_.options.assumed_rows) return;
  std::int64_t longest = 1;
  try {
    const std::optional<ChatTemplate> chat = template_of_run(inputs_);
    for (const std::string& prompt : config.sample_prompts)
      longest = std::max<std::int64_t>(longest, std::ssize(encode_prompt(inputs_.tokenizer(), chat, prompt)));
  } catch (const InputError&) {
    return;  // answer_sample_prompts() will name the item.
  }
  const std::int64_t positions = running_->model().config().max_positions;
  if (longest >= positions) return;  // That too.
  const std::int64_t new_tokens = std::min<std::int64_t>(config.sample_max_new_tokens, positions - longest);
  const Engine::Evaluation evaluation(running_->engine());
  detail::KvCache cache(longest + new_tokens);
  const auto extend = [&](std::int64_t count) {
    const std::vector<TokenId> tokens(count);
    running_->model().next_logits(running_->device(), std::array{Continuation{tokens, &cache}});
  };
  extend(longest);
  if (running_->model().outdates(longest, longest + 1)) return;
  const Tensor growth = Tensor::empty(running_->device(), {cache.bytes_for(new_tokens)}, DType::U8);
  extend(1);
}

Answer TextModel::answer(std::size_t prompt) {
  const RunConfig& config = context_.config;
  context_.observer.on_progress("answering sample_prompts", static_cast<std::int64_t>(prompt),
                                std::ssize(config.sample_prompts));
  std::string text;
  const StopReason reason =
      reply(running_->model(), running_->engine(), running_->device(), inputs_.tokenizer(), sample_template_,
            {.prompt = config.sample_prompts[prompt],
             .options = {.max_new_tokens = config.sample_max_new_tokens},
             .on_text = [&](std::string_view piece) { text += piece; }});
  return {.text = std::move(text), .cut_short = reason != StopReason::EndOfText};
}

TokenData::TokenData(const TaskContext& context, Inputs& inputs) : reads_pairs_(context.config.task.reads_pairs) {
  if (const std::optional<std::int64_t> rows = context.options.assumed_rows) {
    assumed_length_ = inputs.max_length();
    info_ = {
        .training_rows = *rows,
        .description = fmt::format("no train_file, so every example is assumed to have all {} tokens of max_length",
                                   inputs.max_length())};
    return;
  }
  std::optional<LoadedDataset> validation;
  if (context.options.training) {
    inputs.data_files().set_commit(context.options.data_commit);
    Datasets sets = inputs.datasets();
    validation = std::move(sets.validation);
    if (reads_pairs_) group_into_pairs(sets.train);
    const Dataset& rows = training_.emplace(std::move(sets.train.examples));
    info_ = {.training_rows = rows.size(),
             .fingerprint = fmt::format("{:016x}", rows.fingerprint()),
             .description = fmt::format(
                 "{}, {} tokens",
                 reads_pairs_ ? counted(rows.size(), "pair") : counted(rows.example_count(), "example"), rows.tokens()),
             .training = sets.train.counts};
    info_.commit = inputs.data_files().commit();
    if (context.config.packing) info_.packing_efficiency = packing_efficiency(rows, inputs.max_length());
  } else {
    validation = inputs.dataset(Split::Validation);
  }
  if (!validation) return;
  if (reads_pairs_) group_into_pairs(*validation);
  info_.validation = validation->counts;
  info_.validation_fingerprint = fmt::format("{:016x}", validation->examples.fingerprint());
  info_.validation_rows = validation_.emplace(std::move(validation->examples)).size();
}

Batch TokenData::batch(Split split, const Selection& rows, const Selection& step) const {
  if (!assumed_length_) return collate(dataset(split), rows, step);
  const std::vector<TokenId> tokens(assumed_examples(rows) * *assumed_length_);
  return {.input_ids = tokens,
          .labels = tokens,
          .lengths = std::vector(assumed_examples(rows), static_cast<std::int32_t>(*assumed_length_)),
          .first_example = rows.first_example};
}

std::int64_t TokenData::targets(Split split, std::int64_t example) const {
  return assumed_length_ ? *assumed_length_ - 1 : dataset(split).targets(example);
}

BatchSize TokenData::measure(Split split, const Selection& rows) const {
  BatchSize size;
  if (assumed_length_) {
    size = {.tokens = assumed_examples(rows) * *assumed_length_, .targets = assumed_examples(rows) * targets(split, 0)};
  } else {
    size = {.tokens = count_tokens(dataset(split), rows), .targets = count_targets(dataset(split), rows)};
  }
  if (reads_pairs_) size.targets = std::ssize(rows.examples);
  return size;
}

}  // namespace fp8train::trainer
