#include "text/jinja/template.hpp"

#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "text/jinja/builtins.hpp"
#include "text/jinja/limits.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/parser.hpp"
#include "text/jinja/printing.hpp"
#include "text/unicode.hpp"

namespace fp8train::jinja {
namespace {

// ---- Expressions

using Type = Expression::Type;

constexpr std::size_t kNamesPerStep = 8;

/// The variables of the template, of one pass through a loop, or of one call of a macro.
class Scope {
 public:
  explicit Scope(Budget& budget) : budget_(budget) {}
  explicit Scope(const Scope* outer) : budget_(outer->budget_), outer_(outer) {}

  /// Here or further out, or null.
  const Value* find(std::string_view name) const;
  /// `name` must outlive this.
  void set(std::string_view name, Value value);
  void clear() { variables_.clear(); }
  /// Expires with this scope, which tells a macro that was defined in it.
  std::weak_ptr<const Scope*> watch();

 private:
  Budget& budget_;
  const Scope* outer_ = nullptr;
  std::vector<std::pair<std::string_view, Value>> variables_;
  std::shared_ptr<const Scope*> self_;
};

/// The state of one rendering that expressions need.
struct Evaluator {
  Budget& budget;
  const Dict& globals;
  /// Where a fault is reported.
  int& line;
  Objects objects{budget};
  int depth = 0;

  Value evaluate(const Expression& expression, const Scope& scope);

 private:
  Value compute(const Expression& expression, const Scope& scope);
  Value look_up(std::string_view name, const Scope& scope);
  Value collect(const Expression& expression, const Scope& scope);
  Value fold(const Expression& expression, const Scope& scope);
  Value compare(const Expression& expression, const Scope& scope);
  Value access(const Expression& expression, const Scope& scope);
  Value call(const Expression& expression, const Scope& scope);
  Value bind_method(const Value& owner, const std::string& name);
  /// Evaluates all operands but the first.
  Arguments arguments_of(const Expression& expression, const Scope& scope);
};

const Value* Scope::find(std::string_view name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer_) {
    if (scope->variables_.size() >= kNamesPerStep) budget_.spend(scope->variables_.size() / kNamesPerStep);
    for (const auto& [known, value] : scope->variables_)
      if (known == name) return &value;
  }
  return nullptr;
}

void Scope::set(std::string_view name, Value value) {
  budget_.spend(1 + variables_.size() / kNamesPerStep);
  for (auto& [known, old] : variables_) {
    if (known != name) continue;
    old = std::move(value);
    return;
  }
  variables_.emplace_back(name, std::move(value));
}

std::weak_ptr<const Scope*> Scope::watch() {
  if (!self_) self_ = std::make_shared<const Scope*>(this);
  return self_;
}

Value Evaluator::evaluate(const Expression& expression, const Scope& scope) {
  line = expression.line;
  budget.spend(1);
  const Level level(depth, kMaxRecursion);
  return compute(expression, scope);
}

Value Evaluator::compute(const Expression& expression, const Scope& scope) {
  const auto operand = [&](std::size_t index) { return evaluate(expression.operands[index], scope); };
  switch (expression.type) {
    case Type::kConstant:
      return expression.constant;
    case Type::kVariable:
      return look_up(expression.name, scope);
    case Type::kList:
    case Type::kTuple:
    case Type::kDict:
      return collect(expression, scope);
    case Type::kAttribute:
    case Type::kItem:
    case Type::kSlice:
      return access(expression, scope);
    case Type::kCall:
    case Type::kFilter:
    case Type::kTest:
      return call(expression, scope);
    case Type::kNot:
      return Value::boolean(!operand(0).truthy());
    case Type::kSign:
      return expression.name == "-" ? negate(budget, operand(0)) : negate(budget, negate(budget, operand(0)));
    case Type::kAnd:
    case Type::kOr:
    case Type::kArithmetic:
      return fold(expression, scope);
    case Type::kComparison:
      return compare(expression, scope);
    case Type::kConditional:
      break;
  }
  return operand(operand(1).truthy() ? 0 : 2);
}

Value Evaluator::look_up(std::string_view name, const Scope& scope) {
  if (const Value* local = scope.find(name)) return *local;
  budget.spend_bytes(name.size());
  if (const Value* global = globals.find(name)) return *global;
  return find_global(name, objects);
}

Value Evaluator::collect(const Expression& expression, const Scope& scope) {
  Values items;
  for (const Expression& operand : expression.operands) items.push_back(evaluate(operand, scope));
  if (expression.type != Type::kDict)
    return Value::list(budget, std::move(items), expression.type == Type::kList ? Sequence::kList : Sequence::kTuple);
  Dict dict;
  for (std::size_t i = 0; i < items.size(); i += 2) dict.set(budget, items[i], items[i + 1]);
  return Value::dict(budget, std::move(dict));
}

Value Evaluator::fold(const Expression& expression, const Scope& scope) {
  Value result = evaluate(expression.operands.front(), scope);
  for (std::size_t i = 1; i < expression.operands.size(); ++i) {
    const bool is_logical = expression.type != Type::kArithmetic;
    if (is_logical && result.truthy() == (expression.type == Type::kOr)) break;
    Value next = evaluate(expression.operands[i], scope);
    result = is_logical ? std::move(next) : expression.operators[i - 1](budget, result, next);
  }
  return result;
}

Value Evaluator::compare(const Expression& expression, const Scope& scope) {
  Value left = evaluate(expression.operands.front(), scope);
  for (std::size_t i = 1; i < expression.operands.size(); ++i) {
    Value right = evaluate(expression.operands[i], scope);
    if (!expression.operators[i - 1](budget, left, right).truthy()) return Value::boolean(false);
    left = std::move(right);
  }
  return Value::boolean(true);
}

Value Evaluator::bind_method(const Value& owner, const std::string& name) {
  return objects.function(
      [owner, name](Budget& steps, const Arguments& arguments) { return call_method(steps, owner, name, arguments); });
}

Value Evaluator::access(const Expression& expression, const Scope& scope) {
  const Value owner = evaluate(expression.operands.front(), scope);
  // `owner.name` prefers a method to an item, and `owner["name"]` an item to a method.
  if (expression.type == Type::kAttribute)
    return has_method(owner, expression.name) ? bind_method(owner, expression.name)
                                              : get_attribute(budget, owner, expression.name);
  if (expression.type == Type::kSlice) {
    const Values bounds = arguments_of(expression, scope).positional;
    return get_slice(budget, owner, bounds[0], bounds[1], bounds[2]);
  }
  const Value key = evaluate(expression.operands[1], scope);
  Value item = get_item(budget, owner, key);
  if (item.is(Kind::kUndefined) && key.is(Kind::kString) && has_method(owner, key.as_string()))
    return bind_method(owner, key.as_string());
  return item;
}

Arguments Evaluator::arguments_of(const Expression& expression, const Scope& scope) {
  const std::size_t first_named = expression.operands.size() - expression.keywords.size();
  Arguments arguments;
  for (std::size_t i = 1; i < expression.operands.size(); ++i) {
    Value value = evaluate(expression.operands[i], scope);
    if (i < first_named) {
      arguments.positional.push_back(std::move(value));
    } else if (expression.keywords[i - first_named] == "**") {
      for (const auto& [key, item] : value.as_dict().entries())
        arguments.named.emplace_back(to_text(budget, key).str(), item);
    } else {
      arguments.named.emplace_back(expression.keywords[i - first_named], std::move(value));
    }
  }
  line = expression.line;
  return arguments;
}

Value Evaluator::call(const Expression& expression, const Scope& scope) {
  const Expression& head = expression.operands.front();
  const bool names_method = expression.type == Type::kCall && head.type == Type::kAttribute;
  Value subject = evaluate(names_method ? head.operands.front() : head, scope);
  const Arguments arguments = arguments_of(expression, scope);
  if (expression.type == Type::kFilter) return apply_filter(budget, expression.name, subject, arguments);
  if (expression.type == Type::kTest) return Value::boolean(apply_test(budget, expression.name, subject, arguments));

  if (names_method) {
    Value stored = has_method(subject, head.name) ? Value() : get_attribute(budget, subject, head.name);
    if (!stored.is(Kind::kObject)) return call_method(budget, subject, head.name, arguments);
    subject = std::move(stored);
  }
  subject.require_defined();
  if (!subject.is(Kind::kObject) || !subject.as_object().call) refuse("{} cannot be called", subject.type_name());
  Value result = subject.as_object().call(budget, arguments);
  line = expression.line;
  return result;
}

// ---- Statements

using StatementType = Statement::Type;

enum class Flow { kNext, kBreak, kContinue };

class Renderer {
 public:
  Renderer(Budget& budget, const Dict& globals, int& line) : budget_(budget), evaluator_{budget, globals, line} {}

  /// The output of a block that has its own variables.
  Text capture(const Block& block, const Scope* outer) {
    Scope scope(outer);
    Text text;
    run(block, scope, text);
    return text;
  }

 private:
  Flow run(const Block& block, Scope& scope, Text& out) {
    const Level level(evaluator_.depth, kMaxRecursion);
    for (const Statement& statement : block) {
      evaluator_.line = statement.line;
      budget_.spend(1);
      if (const Flow flow = run(statement, scope, out); flow != Flow::kNext) return flow;
    }
    return Flow::kNext;
  }

  Flow run(const Statement& statement, Scope& scope, Text& out) {
    switch (statement.type) {
      case StatementType::kOutput:
        print(budget_, value_of(statement, scope), out);
        break;
      case StatementType::kSet:
        assign(statement.target, value_of(statement, scope), scope);
        break;
      case StatementType::kMacro:
        define_macro(statement, scope);
        break;
      case StatementType::kGeneration:
        run_generation(statement, scope, out);
        break;
      case StatementType::kIf:
        return run_if(statement, scope, out);
      case StatementType::kFor:
        return run_for(statement, scope, out);
      case StatementType::kWith:
        return run_with(statement, scope, out);
      case StatementType::kBreak:
        return Flow::kBreak;
      case StatementType::kContinue:
        return Flow::kContinue;
    }
    return Flow::kNext;
  }

  Value value_of(const Statement& statement, const Scope& scope) {
    if (statement.blocks.empty()) return evaluator_.evaluate(statement.expressions.front(), scope);
    Scope inner(&scope);
    inner.set(kCapturedText, Value::string(capture(statement.blocks.front(), &scope)));
    return evaluator_.evaluate(statement.expressions.front(), inner);
  }

  void assign(const Expression& target, Value value, Scope& scope) {
    if (target.type == Expression::Type::kVariable) {
      scope.set(target.name, std::move(value));
    } else if (target.type == Expression::Type::kAttribute) {
      const Value owner = evaluator_.evaluate(target.operands.front(), scope);
      if (!owner.is(Kind::kObject) || owner.as_object().type != Object::Type::kNamespace)
        refuse("'{}' is not a namespace, so its attribute '{}' cannot be set", target.operands.front().name,
               target.name);
      owner.as_object().attributes.set(budget_, Value::string(target.name), std::move(value));
    } else {
      const Values items = iterate(budget_, value);
      if (items.size() != target.operands.size())
        refuse("{} values cannot be unpacked into {} names", items.size(), target.operands.size());
      for (std::size_t i = 0; i < items.size(); ++i) assign(target.operands[i], items[i], scope);
    }
  }

  void run_generation(const Statement& statement, const Scope& scope, Text& out) {
    const std::size_t begin = out.size();
    out.append(budget_, capture(statement.blocks.front(), &scope));
    out.mark_from(begin, kGenerationOrigin);
  }

  Flow run_if(const Statement& statement, Scope& scope, Text& out) {
    for (std::size_t i = 0; i < statement.blocks.size(); ++i)
      if (i == statement.expressions.size() || evaluator_.evaluate(statement.expressions[i], scope).truthy())
        return run(statement.blocks[i], scope, out);
    return Flow::kNext;
  }

  Flow run_with(const Statement& statement, const Scope& scope, Text& out) {
    Scope inner(&scope);
    for (const Parameter& parameter : statement.parameters)
      inner.set(parameter.name, evaluator_.evaluate(*parameter.fallback, scope));
    return run(statement.blocks.front(), inner, out);
  }

  bool passes_filter(const Statement& statement, const Value& item, const Scope& scope) {
    if (statement.expressions.size() == 1) return true;
    Scope inner(&scope);
    assign(statement.target, item, inner);
    return evaluator_.evaluate(statement.expressions.back(), inner).truthy();
  }

  Flow run_for(const Statement& statement, const Scope& scope, Text& out) {
    const Values candidates = iterate(budget_, evaluator_.evaluate(statement.expressions.front(), scope));
    Object& loop = evaluator_.objects.add(Object::Type::kLoop);
    auto next = candidates.begin();
    loop.fetch = [&] {
      if (next == candidates.end()) return false;
      if (const Value& item = *next++; passes_filter(statement, item, scope)) loop.items.push_back(item);
      return true;
    };

    Scope inner(&scope);
    bool reached_end_of_body = false;
    for (std::size_t i = 0; loop.reaches(i); ++i) {
      loop.index = i;
      inner.clear();
      assign(statement.target, loop.items[i], inner);
      inner.set("loop", Value::object(loop));
      const Flow flow = run(statement.blocks.front(), inner, out);
      if (flow == Flow::kBreak) break;
      if (flow == Flow::kNext) reached_end_of_body = true;
    }
    loop.fetch = nullptr;
    inner.clear();
    return reached_end_of_body || statement.blocks.size() == 1 ? Flow::kNext : run(statement.blocks.back(), inner, out);
  }

  void define_macro(const Statement& macro, Scope& scope) {
    const auto call = [this, &macro, home = scope.watch()](Budget& /*budget*/, const Arguments& arguments) {
      if (home.expired())
        refuse("calling the macro '{}' outside the block that defines it is not supported", macro.target.name);
      return call_macro(macro, **home.lock(), arguments);
    };
    scope.set(macro.target.name, evaluator_.objects.function(call));
  }

  Value call_macro(const Statement& macro, const Scope& home, const Arguments& arguments) {
    // Stands for an argument that is left out, which differs from one that is undefined.
    Object absent;
    std::vector<Slot> slots;
    slots.reserve(macro.parameters.size());
    for (const Parameter& parameter : macro.parameters) slots.push_back({parameter.name, Value::object(absent)});
    Values values(slots.size());
    match_arguments(budget_, arguments, slots, values);

    Scope scope(&home);
    for (std::size_t i = 0; i < values.size(); ++i) {
      const auto& [name, fallback] = macro.parameters[i];
      if (values[i].is(Kind::kObject) && &values[i].as_object() == &absent)
        values[i] = fallback ? evaluator_.evaluate(*fallback, scope) : Value::undefined(name);
      scope.set(name, std::move(values[i]));
    }
    Text text;
    run(macro.blocks.front(), scope, text);
    return Value::string(std::move(text));
  }

  Budget& budget_;
  Evaluator evaluator_;
};

}  // namespace

Template::Template(std::string_view source, std::string name) : name_(std::move(name)) {
  if (source.size() > kMaxSourceBytes)
    fail<InputError>("{}: a template may have {} bytes at most", name_, kMaxSourceBytes);
  if (const std::size_t valid = text::valid_utf8_prefix(source); valid < source.size())
    fail<InputError>("{}: the template is not valid UTF-8 at byte {}", name_, valid + 1);
  int line = 1;
  try {
    block_ = std::make_shared<const Block>(parse(source, line));
  } catch (const Fault& fault) {
    fail<InputError>("{}:{}: {}", name_, line, fault.what());
  }
}

Text Template::render(const Dict& variables, std::uint64_t steps) const {
  int line = 1;
  try {
    Budget budget(steps);
    const Scope outermost(budget);
    return Renderer(budget, variables, line).capture(*block_, &outermost);
  } catch (const Fault& fault) {
    fail<InputError>("{}:{}: {}", name_, line, fault.what());
  }
}

}  // namespace fp8train::jinja
