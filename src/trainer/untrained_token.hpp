// Finding a token that a model's frozen head cannot produce.
#pragma once

#include "models/causal_lm.hpp"
#include "text/tokenizer.hpp"

namespace fp8train::job {

/// Whether the head's row for `token` is zero, or all but equal to that of another special or unused token. Pretraining
/// moves the rows of all tokens that it never sees alike, so no hidden state tells those apart. A copy of the row of
/// EOS is fine: either token stops a reply. Call it before an Engine takes the model.
bool is_untrained_token(const CausalLm& model, const Tokenizer& tokenizer, TokenId token);

}  // namespace fp8train::job
