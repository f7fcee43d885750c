#include "text/jinja/parser.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "core/scoped_value.hpp"
#include "text/jinja/lexer.hpp"
#include "text/jinja/limits.hpp"

namespace fp8train::jinja {
namespace {

/// Reads tokens, and expressions from them with Jinja's precedence.
class ExpressionParser {
 public:
  /// Keeps `line` at the token that it looks at.
  ExpressionParser(std::vector<Token> tokens, int& line) : tokens_(std::move(tokens)), line_(line) {}

  const Token& peek(std::size_t ahead = 0) const;
  const Token& take();
  /// Whether the next token is this name or symbol.
  bool sees(std::string_view text, std::size_t ahead = 0) const;
  bool skip(std::string_view text);
  void expect(std::string_view text);
  const std::string& expect(TokenKind kind, std::string_view description);

  Expression expression();
  /// An expression, or a tuple of them without brackets. In a statement's head an `if` may mean something else.
  Expression tuple(bool with_conditional = true);
  /// `name(arguments)` applied to `subject`.
  Expression filter(Expression subject);
  Expression variable(std::string_view name) const;
  Expression constant(Value value) const;
  Expression node(Expression::Type type, std::vector<Expression> operands, std::string name = {}) const;

  /// Calls `read_item` for each item up to `closing`, which it passes. The last may have a comma too.
  template <class ReadItem>
  void comma_list(std::string_view closing, ReadItem read_item) {
    while (!sees(closing)) {
      read_item();
      if (!skip(",")) break;
    }
    expect(closing);
  }

  int& depth() { return depth_; }

 private:
  [[noreturn]] void refuse_token(std::string_view expected) const;

  Expression logical(Expression::Type type);
  Expression negation();
  BinaryOperator skip_operator(std::size_t level);
  Expression binary(std::size_t level);
  Expression unary(bool with_filters);
  Expression primary();
  Expression literal();
  Expression postfix(Expression subject);
  Expression subscript(Expression owner);
  Expression test(Expression subject);
  Expression with_arguments(Expression::Type type, Expression subject, std::string name);

  std::vector<Token> tokens_;
  std::size_t next_ = 0;
  int& line_;
  int depth_ = 0;
};

/// A vector of expressions that are moved into it.
template <class... Operands>
std::vector<Expression> operands_of(Operands&&... operands) {
  std::vector<Expression> list;
  (list.push_back(std::forward<Operands>(operands)), ...);
  return list;
}

using Type = Expression::Type;

/// The operators between `not` and a sign, loosest first.
constexpr std::array<std::array<std::string_view, 7>, 5> kLevels{
    {{"==", "!=", "<", "<=", ">", ">=", "in"}, {"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}}};

template <class Number>
Number read_number(const std::string& text) {
  Number number{};
  if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc())
    refuse("a number is too large for 64 bits");
  return number;
}

const Token& ExpressionParser::peek(std::size_t ahead) const {
  return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::take() {
  const Token& token = peek();
  line_ = token.line;
  ++next_;
  return token;
}

bool ExpressionParser::sees(std::string_view text, std::size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == TokenKind::kName || token.kind == TokenKind::kSymbol) && token.text == text;
}

bool ExpressionParser::skip(std::string_view text) {
  if (!sees(text)) return false;
  take();
  return true;
}

void ExpressionParser::refuse_token(std::string_view expected) const {
  line_ = peek().line;
  refuse("expected {}, not {}", expected, peek().kind == TokenKind::kString ? "a string" : "'" + peek().text + "'");
}

void ExpressionParser::expect(std::string_view text) {
  if (!skip(text)) refuse_token(fmt::format("'{}'", text));
}

const std::string& ExpressionParser::expect(TokenKind kind, std::string_view description) {
  if (peek().kind != kind) refuse_token(description);
  return take().text;
}

Expression ExpressionParser::variable(std::string_view name) const {
  return node(Type::kVariable, {}, std::string(name));
}
Expression ExpressionParser::constant(Value value) const { return {.line = line_, .constant = std::move(value)}; }

Expression ExpressionParser::node(Type type, std::vector<Expression> operands, std::string name) const {
  int height = 0;
  for (const Expression& operand : operands) height = std::max(height, operand.height + 1);
  if (height > kMaxNesting) refuse("an expression is nested more than {} levels deep", kMaxNesting);
  return {.type = type, .line = line_, .name = std::move(name), .operands = std::move(operands), .height = height};
}

Expression ExpressionParser::tuple(bool with_conditional) {
  std::vector<Expression> items;
  do {
    if (!items.empty() && (sees(")") || peek().kind == TokenKind::kClose)) break;
    items.push_back(with_conditional ? expression() : logical(Type::kOr));
    if (items.size() == 1 && !sees(",")) return std::move(items.front());
  } while (skip(","));
  return node(Type::kTuple, std::move(items));
}

Expression ExpressionParser::expression() {
  const Level level(depth_, kMaxNesting);
  Expression value = logical(Type::kOr);
  while (skip("if")) {
    Expression condition = logical(Type::kOr);
    Expression other = skip("else") ? expression() : constant({});
    value = node(Type::kConditional, operands_of(std::move(value), std::move(condition), std::move(other)));
  }
  return value;
}

Expression ExpressionParser::logical(Type type) {
  std::vector<Expression> operands;
  do {
    operands.push_back(type == Type::kOr ? logical(Type::kAnd) : negation());
  } while (skip(type == Type::kOr ? "or" : "and"));
  return operands.size() == 1 ? std::move(operands.front()) : node(type, std::move(operands));
}

Expression ExpressionParser::negation() {
  if (!skip("not")) return binary(0);
  const Level level(depth_, kMaxNesting);
  return node(Type::kNot, operands_of(negation()));
}

BinaryOperator ExpressionParser::skip_operator(std::size_t level) {
  if (level == 0 && sees("in", 1) && skip("not") && skip("in")) return find_operator("not in");
  for (const std::string_view spelling : kLevels[level])
    if (skip(spelling)) return find_operator(spelling);
  return nullptr;
}

Expression ExpressionParser::binary(std::size_t level) {
  if (level == kLevels.size()) return unary(true);
  std::vector<Expression> operands = operands_of(binary(level + 1));
  std::vector<BinaryOperator> operators;
  while (const BinaryOperator next = skip_operator(level)) {
    operators.push_back(next);
    operands.push_back(binary(level + 1));
  }
  if (operators.empty()) return std::move(operands.front());
  Expression chain = node(level == 0 ? Type::kComparison : Type::kArithmetic, std::move(operands));
  chain.operators = std::move(operators);
  return chain;
}

Expression ExpressionParser::unary(bool with_filters) {
  Expression value;
  if (sees("-") || sees("+")) {
    const Level level(depth_, kMaxNesting);
    std::string sign = take().text;
    value = node(Type::kSign, operands_of(unary(false)), std::move(sign));
  } else {
    value = postfix(primary());
  }
  while (with_filters && (sees("|") || sees("is")))
    value = take().text == "|" ? filter(std::move(value)) : test(std::move(value));
  return value;
}

Expression ExpressionParser::primary() {
  std::vector<Expression> items;
  if (skip("(")) {
    Expression inner = sees(")") ? node(Type::kTuple, {}) : tuple();
    expect(")");
    return inner;
  }
  if (skip("[")) {
    comma_list("]", [&] { items.push_back(expression()); });
    return node(Type::kList, std::move(items));
  }
  if (!skip("{")) return literal();
  comma_list("}", [&] {
    items.push_back(expression());
    expect(":");
    items.push_back(expression());
  });
  return node(Type::kDict, std::move(items));
}

Expression ExpressionParser::literal() {
  if (peek().kind == TokenKind::kInteger) return constant(Value::integer(read_number<std::int64_t>(take().text)));
  if (peek().kind == TokenKind::kFloat) return constant(Value::real(read_number<double>(take().text)));
  if (peek().kind == TokenKind::kString) {
    std::string text;
    while (peek().kind == TokenKind::kString) text += take().text;
    return constant(Value::string(text));
  }
  const std::string& name = expect(TokenKind::kName, "an expression");
  if (name == "true" || name == "True") return constant(Value::boolean(true));
  if (name == "false" || name == "False") return constant(Value::boolean(false));
  if (name == "none" || name == "None") return constant(Value::none());
  if (name == "varargs" || name == "kwargs" || name == "self") refuse("'{}' is not supported", name);
  return variable(name);
}

Expression ExpressionParser::postfix(Expression subject) {
  while (true) {
    if (skip(".")) {
      if (peek().kind == TokenKind::kInteger) {
        subject = node(Type::kItem, operands_of(std::move(subject), literal()));
      } else {
        subject = node(Type::kAttribute, operands_of(std::move(subject)), expect(TokenKind::kName, "a name"));
      }
    } else if (skip("[")) {
      subject = subscript(std::move(subject));
    } else if (sees("(")) {
      subject = with_arguments(Type::kCall, std::move(subject), {});
    } else {
      return subject;
    }
  }
}

Expression ExpressionParser::subscript(Expression owner) {
  constexpr std::size_t kSliceOperands = 4;
  std::vector<Expression> operands = operands_of(std::move(owner), sees(":") ? constant(Value::none()) : expression());
  const bool is_slice = sees(":");
  while (is_slice && operands.size() < kSliceOperands)
    operands.push_back(skip(":") && !sees(":") && !sees("]") ? expression() : constant(Value::none()));
  expect("]");
  return node(is_slice ? Type::kSlice : Type::kItem, std::move(operands));
}

Expression ExpressionParser::filter(Expression subject) {
  return with_arguments(Type::kFilter, std::move(subject), expect(TokenKind::kName, "a filter's name"));
}

Expression ExpressionParser::test(Expression subject) {
  const bool is_negated = skip("not");
  const std::string& name = expect(TokenKind::kName, "a test's name");
  const TokenKind next = peek().kind;
  // One argument needs no brackets.
  const bool has_bare_argument = next == TokenKind::kSymbol
                                     ? sees("[") || sees("{")
                                     : next != TokenKind::kClose && !sees("else") && !sees("or") && !sees("and");
  Expression result = has_bare_argument ? node(Type::kTest, operands_of(std::move(subject), postfix(primary())), name)
                                        : with_arguments(Type::kTest, std::move(subject), name);
  return is_negated ? node(Type::kNot, operands_of(std::move(result))) : result;
}

Expression ExpressionParser::with_arguments(Type type, Expression subject, std::string name) {
  std::vector<Expression> operands = operands_of(std::move(subject));
  std::vector<std::string> keywords;
  if (skip("(")) {
    comma_list(")", [&] {
      if (sees("*")) refuse("unpacking arguments with '*' is not supported");
      if (skip("**")) {
        keywords.emplace_back("**");
      } else if (peek().kind == TokenKind::kName && sees("=", 1)) {
        keywords.push_back(take().text);
        take();
      } else if (!keywords.empty()) {
        refuse("an argument without a name follows one with a name");
      }
      operands.push_back(expression());
    });
  }
  Expression result = node(type, std::move(operands), std::move(name));
  result.keywords = std::move(keywords);
  return result;
}

using StatementType = Statement::Type;

class Parser {
 public:
  Parser(std::string_view source, int& line) : in_(lex(source, line), line), line_(line) {}

  /// Reads up to a tag that has one of the names in `ends`, and leaves its name next. With none it reads to the end.
  Block block(std::initializer_list<std::string_view> ends) {
    const Level level(in_.depth(), kMaxNesting);
    const int first_line = line_;
    Block statements;
    while (in_.peek().kind != TokenKind::kEnd) {
      const Token& token = in_.take();
      Statement statement{.line = token.line};
      if (token.kind == TokenKind::kText) {
        statement.expressions.push_back(in_.constant(Value::string(token.text)));
      } else if (token.kind == TokenKind::kOpenOutput) {
        statement.expressions.push_back(in_.tuple());
        close();
      } else if (std::ranges::any_of(ends, [&](std::string_view end) { return in_.sees(end); })) {
        return statements;
      } else {
        read_tag(statement);
        close();
      }
      statements.push_back(std::move(statement));
    }
    line_ = first_line;
    if (ends.size() > 0) refuse("the block that starts here has no '{}'", *ends.begin());
    return statements;
  }

 private:
  void close() { in_.expect(TokenKind::kClose, "the end of the tag"); }
  const std::string& name() { return in_.expect(TokenKind::kName, "a name"); }

  /// Closes a tag, adds the block after it, and returns the name of the tag that ends the block.
  const std::string& read_body(Statement& statement, std::initializer_list<std::string_view> ends) {
    close();
    statement.blocks.push_back(block(ends));
    return name();
  }

  /// A body that `break` and `continue` cannot leave.
  void read_closed_body(Statement& statement, std::string_view end) {
    const ScopedValue outside(in_loop_, false);
    read_body(statement, {end});
  }

  void read_tag(Statement& statement) {
    const std::string& tag = name();
    if (tag == "if") return read_if(statement);
    if (tag == "for") return read_for(statement);
    if (tag == "set") return read_set(statement);
    if (tag == "macro") return read_macro(statement);
    if (tag == "with") return read_with(statement);
    if (tag == "filter") {
      statement.expressions.push_back(filters(in_.filter(in_.variable(kCapturedText))));
      read_closed_body(statement, "endfilter");
    } else if (tag == "generation") {
      statement.type = StatementType::kGeneration;
      read_closed_body(statement, "endgeneration");
    } else if (tag == "break" || tag == "continue") {
      if (!in_loop_) refuse("'{}' is not directly in a loop", tag);
      statement.type = tag == "break" ? StatementType::kBreak : StatementType::kContinue;
    } else if (tag.starts_with("end") || tag == "else" || tag == "elif") {
      refuse("'{}' does not fit the block that is open here", tag);
    } else {
      refuse("the tag '{}' is not supported", tag);
    }
  }

  void read_if(Statement& statement) {
    statement.type = StatementType::kIf;
    std::string_view end = "elif";
    while (end == "elif") {
      statement.expressions.push_back(in_.tuple(false));
      end = read_body(statement, {"endif", "elif", "else"});
    }
    if (end == "else") read_body(statement, {"endif"});
  }

  void read_for(Statement& statement) {
    statement.type = StatementType::kFor;
    statement.target = target();
    in_.expect("in");
    statement.expressions.push_back(in_.tuple(false));
    if (in_.skip("if")) statement.expressions.push_back(in_.expression());
    if (in_.sees("recursive")) refuse("'recursive' loops are not supported");
    const bool was_in_loop = std::exchange(in_loop_, true);
    const std::string_view end = read_body(statement, {"endfor", "else"});
    in_loop_ = was_in_loop;
    if (end == "else") read_body(statement, {"endfor"});
  }

  void read_set(Statement& statement) {
    statement.type = StatementType::kSet;
    statement.target = target();
    if (statement.target.type == Expression::Type::kVariable && in_.skip("."))
      statement.target = in_.node(Expression::Type::kAttribute, operands_of(std::move(statement.target)), name());
    if (in_.skip("=")) {
      statement.expressions.push_back(in_.tuple());
    } else {
      statement.expressions.push_back(filters(in_.variable(kCapturedText)));
      read_closed_body(statement, "endset");
    }
  }

  void read_macro(Statement& statement) {
    statement.type = StatementType::kMacro;
    statement.target = in_.variable(name());
    in_.expect("(");
    in_.comma_list(")", [&] {
      Parameter parameter{.name = name()};
      if (in_.skip("=")) parameter.fallback = in_.expression();
      statement.parameters.push_back(std::move(parameter));
    });
    read_closed_body(statement, "endmacro");
  }

  void read_with(Statement& statement) {
    statement.type = StatementType::kWith;
    while (in_.peek().kind != TokenKind::kClose) {
      if (!statement.parameters.empty()) in_.expect(",");
      Parameter parameter{.name = name()};
      in_.expect("=");
      parameter.fallback = in_.expression();
      statement.parameters.push_back(std::move(parameter));
    }
    read_body(statement, {"endwith"});
  }

  Expression filters(Expression subject) {
    while (in_.skip("|")) subject = in_.filter(std::move(subject));
    return subject;
  }

  /// A name, or several with commas and brackets.
  Expression target() {
    const Level level(in_.depth(), kMaxNesting);
    std::vector<Expression> targets;
    do {
      if (in_.skip("(")) {
        targets.push_back(target());
        in_.expect(")");
      } else {
        targets.push_back(in_.variable(name()));
      }
    } while (in_.skip(","));
    return targets.size() == 1 ? std::move(targets.front()) : in_.node(Expression::Type::kTuple, std::move(targets));
  }

  ExpressionParser in_;
  int& line_;
  bool in_loop_ = false;
};

}  // namespace

Block parse(std::string_view source, int& line) { return Parser(source, line).block({}); }

}  // namespace fp8train::jinja
