// A parsed template.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "text/jinja/operators.hpp"
#include "text/jinja/value.hpp"

namespace fp8train::jinja {

struct Expression {
  /// What each kind has for `operands` follows it.
  enum class Type {
    kConstant,
    kVariable,
    kList,         ///< The items.
    kTuple,        ///< The items.
    kDict,         ///< A key, its value, the next key.
    kAttribute,    ///< The owner.
    kItem,         ///< The owner and the key.
    kSlice,        ///< The owner, start, stop and step.
    kCall,         ///< The function, then the arguments.
    kFilter,       ///< The subject, then the arguments.
    kTest,         ///< The subject, then the arguments.
    kNot,          ///< One.
    kSign,         ///< One.
    kAnd,          ///< Two or more.
    kOr,           ///< Two or more.
    kArithmetic,   ///< One more than `operators`, which apply from the left.
    kComparison,   ///< One more than `operators`, each of which must hold between its neighbours.
    kConditional,  ///< The value, the condition, and the other value.
  };

  Type type = Type::kConstant;
  int line = 0;
  /// Of a variable, attribute, filter, test or sign.
  std::string name;
  Value constant;
  std::vector<Expression> operands;
  std::vector<BinaryOperator> operators;
  /// The names of the last arguments. "**" stands for a dict of more.
  std::vector<std::string> keywords;
  /// Of the tree below, which is bounded.
  int height = 0;
};

struct Statement;
using Block = std::vector<Statement>;

struct Parameter {
  std::string name;
  std::optional<Expression> fallback;
};

/// The variable through which the filters of a block get its text. No template can spell it.
inline constexpr std::string_view kCapturedText = "<block>";

struct Statement {
  enum class Type {
    kOutput,      ///< Prints the expression.
    kIf,          ///< A block for each condition, and perhaps one more.
    kFor,         ///< The items and perhaps a condition; the body and perhaps its `else`.
    kSet,         ///< Assigns the expression.
    kWith,        ///< Runs the block with the parameters set.
    kMacro,       ///< Assigns a function of the parameters.
    kGeneration,  ///< Marks the block's output.
    kBreak,
    kContinue,
  };

  Type type = Type::kOutput;
  int line = 0;
  /// What is assigned to: a variable, a namespace's attribute or a tuple of targets.
  Expression target;
  std::vector<Expression> expressions;
  /// The block of a kOutput or kSet is rendered first, and its expression sees that as kCapturedText.
  std::vector<Block> blocks;
  std::vector<Parameter> parameters;
};

/// Throws Fault, and leaves its line in `line`.
Block parse(std::string_view source, int& line);

}  // namespace fp8train::jinja
