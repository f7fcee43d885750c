#include "trainer/inputs.hpp"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <ranges>
#include <vector>

#include "backend/cpu/resources.hpp"
#include "core/check.hpp"
#include "data/dataset.hpp"
#include "data/token_cache.hpp"
#include "engine/checkpoint/checkpoint.hpp"
#include "hub/companion_files.hpp"
#include "hub/export.hpp"
#include "hub/load.hpp"
#include "hub/vocabulary.hpp"
#include "nn/module_impl.hpp"
#include "trainer/format.hpp"
#include "trainer/new_tokens.hpp"

namespace fp8train::trainer {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_for_missing(std::string_view key) {
  fail<InputError>("{0} is not set; add it to the config file, or pass --{0}", key);
}

ModelFiles open_model(const RunConfig& config, Observer& observer, const std::string& commit) {
  constexpr std::string_view kKey = "model_name_or_path";
  if (config.model_name_or_path.empty()) fail_for_missing(kKey);
  try {
    if (is_checkpoint(config.model_name_or_path))
      fail<InputError>("{0} is a checkpoint; make a model of it with 'fp8train export --from {0} --to FOLDER'",
                       config.model_name_or_path);
    HubOptions hub = hub_options(observer);
    hub.revision = commit.empty() ? config.model_revision : commit;
    ModelFiles files(config.model_name_or_path, hub);
    files.require("config.json");
    return files;
  } catch (const InputError& error) {
    if (!config.origins.contains(kKey)) throw;
    fail<InputError>("{}: {}", config.where(kKey), error.what());
  }
}

/// Such as "3 of 10 examples", for two counts of examples.
std::string share_of_rows(const RunConfig& config, std::int64_t part, std::int64_t all) {
  return config.task.reads_pairs ? fmt::format("{} of {} pairs", part / 2, all / 2)
                                 : fmt::format("{} of {} examples", part, all);
}

}  // namespace

Inputs::Inputs(const RunConfig& config, Observer& observer, const std::string& commit, ModelUse use)
    : config_(config),
      observer_(observer),
      data_files_(config, observer),
      checkpoint_(use == ModelUse::Run ? CheckpointModel::open(config.model_name_or_path, hub_options(observer))
                                       : nullptr),
      files_(checkpoint_ ? checkpoint_->files() : open_model(config, observer, commit)),
      model_config_(read_model_config(files_)),
      max_length_(config.max_length.value_or(std::min(kDefaultMaxLength, model_config_.max_positions))) {
  if (max_length_ > model_config_.max_positions)
    fail<InputError>("{} is {}, but the model has only {} positions; lower it or remove it", config.where("max_length"),
                     max_length_, model_config_.max_positions);
  if (!special_tokens_of(config).empty()) make_room_for_new_tokens();
}

void Inputs::make_room_for_new_tokens() {
  const TokenRange ids{.first = first_new_id(tokenizer()), .end = tokenizer().vocab_size()};
  // A token that is asked for may also be one of the tokenizer's that the model has no row for.
  const std::vector<std::string> asked_for = special_tokens_of(config_);
  const auto lacks_row = [&](const ListedToken& token) {
    return token.id >= model_config_.vocab_size && std::ranges::count(asked_for, token.content) > 0;
  };
  if (ids.empty() && std::ranges::none_of(added_tokens(tokenizer()), lacks_row)) return;
  new_tokens_ = {.first = std::min(ids.first, model_config_.vocab_size), .end = ids.end};
  model_config_ = with_room_for(model_config_, new_tokens_);
}

const Tokenizer& Inputs::tokenizer() {
  return tokenizer_ ? *tokenizer_ : tokenizer_.emplace(fetch_tokenizer_files(files_), special_tokens_of(config_));
}

const ChatTemplate& Inputs::chat_template() {
  if (chat_template_) return *chat_template_;
  const ChatTemplate chosen =
      (config_.chat_template == NamedTemplate::ChatMl
           ? ChatTemplate::chatml(tokenizer())
           : ChatTemplate::choose(config_.chat_template_path ? fs::path() : fetch_chat_template_files(files_),
                                  config_.chat_template_path.value_or(fs::path()), tokenizer()))
          .with_variables(config_.chat_template_kwargs);
  return chat_template_.emplace(chat_date_ ? chosen.on_date(*chat_date_) : chosen);
}

std::vector<fs::path> Inputs::tokenizer_files() const {
  std::vector<fs::path> paths = {files_.require("config.json")};
  try {
    for (const std::string_view name : kTokenizerFiles) {
      if (const auto path = files_.find_optional(name)) paths.push_back(*path);
    }
  } catch (const DownloadError&) {
    return {};  // Rows of ids do without them. For any other row, tokenizer() gets the same error and throws it.
  }
  if (config_.chat_template_path) paths.push_back(*config_.chat_template_path);
  return paths;
}

Datasets Inputs::datasets() {
  Datasets sets = load_train_file();
  sets.train.examples = data_files_.weighted(sets.train.examples);
  pack_if_asked(sets.train);
  if (config_.names_validation_data()) sets.validation = load(Split::Validation);
  check_end_of_turn();
  return sets;
}

void Inputs::check_end_of_turn() const {
  if (!trains_on_conversations_ || used_chat_template_->end_of_turn()) return;
  const std::string problem = fmt::format(
      "{} does not end an answer with a special token of this tokenizer, so the model's replies will not stop by "
      "themselves; set chat_template to chatml, or end answers with eos_token in a template of your own "
      "(chat_template_path)",
      used_chat_template_->name());
  if (!config_.chat_template_path)
    fail<InputError>("{}, or name this one there to train with it all the same", problem);
  observer_.on_warning(problem);
}

LoadedDataset Inputs::dataset(Split split) {
  if (split == Split::Validation) return holds_out(config_) ? *load_train_file().validation : load(split);
  LoadedDataset data = load_train_file().train;
  data.examples = data_files_.weighted(data.examples);
  pack_if_asked(data);
  return data;
}

Datasets Inputs::load_train_file() {
  LoadedDataset all = load(Split::Train);
  if (!holds_out(config_)) return {.train = std::move(all)};
  Datasets sets = hold_out(all, config_.validation_split, config_.engine.seed, config_.task.reads_pairs);
  if (!sets.validation)
    fail<InputError>("{} needs two examples or more from different rows, but train_file has one, or only repeats of it",
                     config_.where("validation_split"));
  observer_.on_info("validation_split: holding out " +
                    share_of_rows(config_, sets.validation->counts.used, all.counts.used));
  return sets;
}

void Inputs::pack_if_asked(LoadedDataset& data) {
  if (!config_.packing || !config_.task.can_pack) return;
  constexpr double kPercent = 100;
  data.examples = pack(data.examples, max_length_);
  observer_.on_info(fmt::format("packing: {} in {} of {} tokens, {:.1f}% full",
                                counted(data.examples.example_count(), "example"), counted(data.examples.size(), "row"),
                                max_length_, kPercent * packing_efficiency(data.examples, max_length_)));
}

LoadedDataset Inputs::load(Split split) {
  const std::string activity = fmt::format("tokenizing {}", data_key(config_, split));
  const std::vector<fs::path> read_by_tokenizer = tokenizer_files();
  const FoundFiles found = data_files_.find(split);
  LoadedDataset data = load_dataset(
      found.files,
      {.load_tokenizer = [this] { return tokenizer(); },
       .load_chat_template = [this] { return chat_template(); },
       .tokenizer_files = read_by_tokenizer,
       .additional_special_tokens = special_tokens_of(config_),
       .vocab_size = model_config_.vocab_size,
       .max_length = max_length_,
       .join_rows = config_.task.joins_rows,
       .pairs = config_.task.reads_pairs,
       .part_starts = found.part_starts,
       .prompt_column = config_.prompt_column.value_or(""),
       .completion_column = config_.completion_column.value_or(""),
       .encoding = config_.encoding.value_or(""),
       .cache = read_by_tokenizer.empty() ? fs::path() : data::default_token_cache(),
       .threads = config_.runtime.threads > 0 ? config_.runtime.threads : usable_cores(),
       .on_progress = [&](std::int64_t done, std::int64_t total) { observer_.on_progress(activity, done, total); },
       .on_info = [this](const std::string& message) { observer_.on_info(message); },
       .on_warning = [this](const std::string& message) { observer_.on_warning(message); }});
  if (split == Split::Train) {
    trains_on_plain_text_ = data.used_plain_text;
    trains_on_conversations_ = data.used_chat_template;
  }
  if (data.used_chat_template && !used_chat_template_) {
    used_chat_template_ = chat_template();
    std::string name = used_chat_template_->name();
    // A checkpoint's files lie in a temporary folder.
    if (const std::string folder = files_.name(); checkpoint_ && name.starts_with(folder))
      name = "that of " + config_.model_name_or_path;
    observer_.on_info("chat template: " + name);
  }

  const ExampleCounts& counts = data.counts;
  if (counts.dropped > 0)
    observer_.on_warning(fmt::format(
        "{}: dropped {}, which {} within max_length {}", data_key(config_, split),
        share_of_rows(config_, counts.dropped, counts.read),
        config_.task.reads_pairs ? "do not have two different answers" : "have no supervised token", max_length_));
  if (counts.truncated > 0)
    observer_.on_warning(fmt::format("{}: cut {} at max_length {}", data_key(config_, split),
                                     share_of_rows(config_, counts.truncated, counts.read), max_length_));
  return data;
}

ModelOptions Inputs::training_options(const RunConfig& config) const {
  ModelOptions options;
  options.from_scratch = config.from_scratch;
  options.merge_adapter = true;
  options.new_tokens = new_tokens_;
  if (config.dropout) options.dropout = static_cast<float>(*config.dropout);
  options.router_aux_loss_coef = config.router_aux_loss_coef;
  if (config.lora_r > 0) {
    options.lora = {.rank = config.lora_r,
                    .alpha = config.lora_alpha,
                    .dropout = config.lora_dropout,
                    .targets = config.lora_target_modules,
                    .modules_to_save = config.lora_modules_to_save};
  }
  return options;
}

std::vector<TokenId> Inputs::new_token_ids() const {
  std::vector<TokenId> ids(new_tokens_.end - new_tokens_.first);
  std::iota(ids.begin(), ids.end(), static_cast<TokenId>(new_tokens_.first));
  return ids;
}

std::unique_ptr<CausalLm> Inputs::model_shapes(const RunConfig& config,
                                               const std::optional<std::vector<TokenId>>& token_rows) const {
  ModelOptions options = training_options(config);
  options.shapes_only = true;
  std::unique_ptr<CausalLm> model = load_model(files_, options);
  if (!config.from_scratch) train_token_rows(*model, token_rows.value_or(new_token_ids()));
  return model;
}

std::unique_ptr<CausalLm> Inputs::trainable_model(const std::optional<std::vector<TokenId>>& token_rows) {
  std::unique_ptr<CausalLm> model = load_model(files_, training_options(config_));
  if (config_.router_aux_loss_coef > model->balancing_weight())
    observer_.on_warning(
        fmt::format("{} has no effect: the model has no experts", config_.where("router_aux_loss_coef")));
  // From scratch, every row is as new as any other.
  if (config_.from_scratch) return model;
  if (token_rows) {
    add_token_rows(*model, *token_rows);
    return model;
  }
  std::vector<TokenId> ids = new_token_ids();
  const std::vector<std::string> asked_for = special_tokens_of(config_);
  if (!asked_for.empty()) {
    for (const ListedToken& token : added_tokens(tokenizer())) {
      if (std::ranges::count(asked_for, token.content) == 0 || new_tokens_.contains(token.id)) continue;
      if (is_untrained_token(*model, tokenizer(), token.id)) ids.push_back(token.id);
    }
  }
  add_token_rows(*model, std::move(ids));
  train_untrained_endings(*model);
  return model;
}

void Inputs::train_untrained_endings(CausalLm& model) {
  if (config_.from_scratch || config_.task.joins_rows || !trains_on_text()) return;
  const std::vector<TokenId> known = trained_token_ids(model);
  const auto lacks_row = [&](TokenId id) {
    return !std::ranges::binary_search(known, id) && is_untrained_token(model, tokenizer(), id);
  };
  std::vector<TokenId> ids;
  if (const auto end = trains_on_plain_text_ ? tokenizer().eos_id() : std::nullopt; end && lacks_row(*end))
    ids.push_back(*end);
  if (const auto end = trains_on_conversations_ ? used_chat_template_->end_of_turn() : std::nullopt;
      end && lacks_row(*end)) {
    ids.push_back(*end);
    // A model that never saw the end of a turn has not seen its start either.
    std::ranges::copy_if(special_tokens_in(*used_chat_template_, tokenizer()), std::back_inserter(ids), lacks_row);
  }
  if (!ids.empty() && !model.impl().owner.expired())
    fail<InputError>(
        "answers end with {}, which {} was never trained to write; call load_data() before making the Engine",
        tokenizer().decode(std::vector{ids.front()}), files_.name());
  add_token_rows(model, std::move(ids));
}

void Inputs::add_token_rows(const CausalLm& model, std::vector<TokenId> ids) {
  if (ids.empty()) return;
  std::ranges::copy(trained_token_ids(model), std::back_inserter(ids));
  train_token_rows(model, std::move(ids));
  constexpr std::size_t kMostNamed = 8;
  const std::vector<TokenId> all = trained_token_ids(model);
  std::string names;
  for (const TokenId id : all | std::views::take(kMostNamed)) names += fmt::format(" {}", tokenizer().bytes_of(id));
  observer_.on_info(fmt::format("training the rows of {} at a rate of their own:{}{}",
                                counted(std::ssize(all), "new token"), names, all.size() > kMostNamed ? " ..." : ""));
}

std::unique_ptr<CausalLm> Inputs::frozen_model() const {
  if (checkpoint_ && !new_tokens_.empty())
    fail<InputError>("{} lacks the tokens that additional_special_tokens or chat_template would add; remove those keys",
                     config_.model_name_or_path);
  std::unique_ptr<CausalLm> model = checkpoint_ ? checkpoint_->load() : load_model(files_, {.new_tokens = new_tokens_});
  for (const NamedParameter& named : model->parameters()) named.parameter.freeze();
  return model;
}

}  // namespace fp8train::trainer
