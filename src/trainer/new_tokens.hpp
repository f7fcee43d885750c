// The tokens that a model has yet to learn: those that a run adds, and those that pretraining never saw.
#pragma once

#include <string>
#include <vector>

#include "config/config.hpp"
#include "models/causal_lm.hpp"
#include "text/chat/template.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace fp8train::trainer {

/// Those of chat_template, and then additional_special_tokens. The tokenizer may have them already.
std::vector<std::string> special_tokens_of(const RunConfig& config);

/// The special tokens whose text stands in a template's source.
std::vector<TokenId> special_tokens_in(const ChatTemplate& chat, const Tokenizer& tokenizer);

/// Whether the head's row for `token` is zero, or almost equal to that of another special or unused token. Pretraining
/// moves the rows of all tokens that it never sees alike, so no hidden state tells those apart. A copy of the row of
/// EOS is fine: either token stops a reply.
bool is_untrained_token(CausalLm& model, const Tokenizer& tokenizer, TokenId token);

}  // namespace fp8train::trainer
