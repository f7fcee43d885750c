#include <random>
#include <string>
#include <utility>
#include <vector>

#include "fp8train/error.hpp"
#include "support/catch.hpp"
#include "text/jinja/template.hpp"

namespace fp8train::jinja {
namespace {

using Cases = std::vector<std::pair<std::string, std::string>>;

/// Renders with one variable, `x`, whose text has a mark.
Text render(const std::string& source, const std::string& x = "") {
  Text marked(x);
  marked.mark_from(0, 0);
  Dict variables;
  Budget unlimited;
  variables.set(unlimited, Value::string("x"), Value::string(marked));
  return Template(source, "t").render(variables, 150'000);
}

void check_outputs(const Cases& cases, const std::string& before = "", const std::string& after = "") {
  for (const auto& [source, output] : cases) {
    CAPTURE(source);
    CHECK(render(std::string(before).append(source).append(after)).str() == output);
  }
}

void check_refusals(const Cases& cases) {
  for (const auto& [source, message] : cases) {
    CAPTURE(source.substr(0, 200));
    CHECK_THROWS_WITH(render(source), mentions(message));
  }
}

std::string repeated(const std::string& text, int times) {
  std::string result;
  for (int i = 0; i < times; ++i) result += text;
  return result;
}

TEST_CASE("jinja expressions have Python's values") {
  check_outputs(
      {{"7 // -2, -7 % 3, 2 ** 3 ** 2, 1 / 4", "(-4, 2, 64, 0.25)"},
       {"[1.0, 1e16, 0.00001, 0.1 + 0.2, none, true]", "[1.0, 1e+16, 1e-05, 0.30000000000000004, None, True]"},
       {R"({'a': ("it's",), 2: '\n\x7f\u00e9'})", R"({'a': ("it's",), 2: '\n\x7fé'})"},
       {"1 < 2 < 2, 1 == 1.0, 'b' not in 'abc', not 1 is odd, 0 or '', 1 and 'y'",
        "(False, True, False, False, '', 'y')"},
       {"'héllo'[1], 'héllo'[::-2], [1, 2, 3][-2:], 'é'|length, [[4]].0.0", "('é', 'olh', [2, 3], 1, 4)"},
       {"u, u|length, u|list, u is iterable, u|default('d'), {}.k is defined", "(Undefined, 0, [], True, 'd', False)"},
       {"u ~ [][3] ~ (1 if false) ~ none.k", ""},
       {"{'items': 1}.items is number, {'items': 1}['items'], {'a': 1}.get('b', 2)", "(False, 1, 2)"},
       {"' a  b '.split(), 'a,b,c'.rsplit(',', 1), 'xxaxx'.strip('x'), '\u00a0a'|trim",
        "(['a', 'b'], ['a,b', 'c'], 'a', 'a')"},
       {"'ab'.startswith(('b', 'a')), 'éab'.find('b'), 'a=b'.partition('=')[2], 'aaa'.replace('a', 'b', 2)",
        "(True, 2, 'b', 'bba')"},
       {R"("it's é"|title, "it's".title(), 'éA'|capitalize, 'a\n\nb'|indent(1))",
        R"(("It's É", "It'S", 'Éa', 'a\n\n b'))"},
       {"'%s=%d%%' % ('a', 1), '{} {k} {{}}'.format(1, k=2), ' 7 '|int, 'no'|float", "('a=1%', '1 2 {}', 7, 0.0)"},
       {R"({'b': [1.0, none], 'a': '<é"\n'}|tojson)", R"({"b": [1.0, null], "a": "<é\"\n"})"},
       {"{'b': [], 'a': ['😀']}|tojson(true, indent=1, sort_keys=true)",
        "{\n \"a\": [\n  \"\\ud83d\\ude00\"\n ],\n \"b\": []\n}"},
       {"'<' + '<'|safe", "&lt;<"},
       {"[{'k': 1}, {'k': 2}, {}]|selectattr('k', 'defined')|map(attribute='k')|reject('eq', 1)|join", "2"},
       {"['b', 'A', 'a']|sort|unique|list, {'b': 1, 'a': 2}|dictsort|first, [2, 5]|max", "(['A', 'b'], ('a', 2), 5)"},
       {"'yes' if []|select else 'no'", "yes"},
       {"dict(a=1, **{'b': 2}), range(5, 0, -2)|list", "({'a': 1, 'b': 2}, [5, 3, 1])"}},
      "{{ ", " }}");
}

TEST_CASE("jinja statements scope their variables and treat white space as transformers does") {
  check_outputs({
      {"  {% if 1 %}\n  a\n  {# c #}\n  {%+ endif +%}\nb \n {{- 1 -}} \n c\r\n", "  a\n  \nb1c"},
      {"{% raw %}{{ a }}{% endraw %}{{ {'a': {'b': '}}'}}.a.b }}", "{{ a }}}}"},
      {"{% if 0 %}a{% elif 1 %}{% set v = 'b' %}{% else %}c{% endif %}{{ v }}", "b"},
      {"{% set v = 1 %}{% for i in 'ab' %}{% set v = v + 1 %}{{ v }}{% endfor %}{{ v }}", "221"},
      {"{% for i in 'ab' %}{{ loop.index0, loop.revindex, loop.last, loop.previtem|d(0), loop.cycle(7, 8) }}{% endfor "
       "%}",
       "(0, 2, False, 0, 7)(1, 1, True, 'a', 8)"},
      {"{% for k, v in {'a': 1, 'b': 0}.items() if v %}{{ k }}{{ loop.length }}{% endfor %}", "a1"},
      {"{% set n = namespace(done=0) %}{% for i in 'ab' if not n.done %}{{ i }}{% set n.done = 1 %}{% endfor %}", "a"},
      {"{% for i in range(9) %}{% if i == 1 %}{% continue %}{% elif i == 3 %}{% break %}{% endif %}{{ i }}{% endfor %}",
       "02"},
      {"{% for i in u %}{% else %}none{% endfor %}", "none"},
      {"{% macro m(a, b=a) %}{{ a ~ b ~ z }}{{ m(a - 1) if a }}{% endmacro %}{% set z = '.' %}{{ m(1, b='b') }}",
       "1b.00."},
      {"{% set v | trim %} a {% endset %}{% filter upper %}{{ v }}{% endfilter %}{% with v = 2 %}{{ v }}{% endwith "
       "%}{{ v }}",
       "A2a"},
  });
}

TEST_CASE("jinja strings remember which of their bytes came from the input") {
  const Cases cases = {{"'(' + x|trim + ')'", "([a/b])"},
                       {"x.split('/')|reverse|join('+')", "[b ]+[ a]"},
                       {"'(' ~ x[:0] ~ ')'", "([])"},
                       {"x|replace('/', '--')|upper", "[ A]--[B ]"},
                       {"{'k': x ~ '!'}|tojson", R"({"k": "[ a/b ]!"})"},
                       {"'<{}>'.format(x)", "<[ a/b ]>"}};
  for (const auto& [expression, expected] : cases) {
    const Text text = render("{{ " + expression + " }}", " a/b ");
    std::string shown = text.str();
    const std::vector<Mark> last_first(text.marks().rbegin(), text.marks().rend());
    for (const Mark& mark : last_first) shown.insert(mark.end, "]").insert(mark.begin, "[");
    CHECK(shown == expected);
  }
}

TEST_CASE("jinja refuses what it does not know by name and line") {
  check_refusals({
      {"\n{% include 'f' %}", "t:2: the tag 'include' is not supported"},
      {"\n\n{{ 1|wordwrap }}", "t:3: the filter 'wordwrap' is not supported"},
      {"{{ 1 is escaped }}", "the test 'escaped'"},
      {"{{ [].append(1) }}", "the method 'append' of list"},
      {"{{ 'a'.zfill(3) }}", "the method 'zfill' of str"},
      {"{{ '%.2f' % 1 }}", "the format '%.'"},
      {"{{ 'ß'|upper }}", "the case of 'ß'"},
      {"{{ '1'|int(base=2) }}", "int: the argument 'base'"},
      {"{% for i in x recursive %}{% endfor %}", "'recursive'"},
      {"{{ cycler(1) }}", "'cycler'"},
      {"{{ 9223372036854775807 + 1 }}", "64 bits"},
      {"{% if 1 %}\n{{ u.k }}{% endif %}", "t:2: 'u' is undefined"},
      {"{{ 'a' + none }}", "between str and None"},
      {"{{ 1 // 0 }}", "division by zero"},
      {"{{ raise_exception('no system role') }}", "no system role"},
      {"\n{% for i in x %}\n\n", "t:2: the block that starts here has no 'endfor'"},
      {"{% if 1 %}{% endfor %}", "'endfor' does not fit"},
      {"{% break %}", "not directly in a loop"},
      {"{{ 'a }}", "a string is never closed"},
      {"\xff", "not valid UTF-8"},
  });
}

TEST_CASE("jinja bounds a hostile template") {
  const std::string grow = "{% set n = namespace(v='ab', l=[]) %}{% for i in range(300) %}";
  check_refusals({
      {"{% for i in range(999) %}{% for j in range(999) %}{% endfor %}{% endfor %}", "more than 150000 steps"},
      {"{{ range(10 ** 12) }}", "more than 100000 items"},
      {"{{ 'abcdefgh' * 10 ** 15 }}", "steps"},
      {"{{ [1]|tojson(indent=10 ** 12) }}", "steps"},
      {grow + "{% set n.v = n.v + n.v %}{% endfor %}", "steps"},
      {grow + "{% set n.l = [n.l, n.l] %}{% if i == 99 %}{{ n.l == n.l }}{% endif %}{% endfor %}", "steps"},
      {grow + "{% set n.l = [n.l] %}{% endfor %}", "nested more than 200"},
      {"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "recurses more than 500"},
      {"{% set n = namespace() %}{% set n.n = n %}{{ n }}", "printing a namespace"},
      {"{% set n = namespace() %}{% with %}{% macro m() %}{% endmacro %}{% set n.m = m %}{% endwith %}{{ n.m() }}",
       "outside the block"},
      {"{{ " + repeated("(", 500) + " }}", "more than 100 levels"},
      {"{{ " + repeated("- ", 500) + "1 }}", "more than 100 levels"},
      {"{{ x" + repeated("|trim", 500) + " }}", "more than 100 levels"},
      {repeated("{% if 1 %}", 1000), "more than 100 levels"},
      {std::string(1 << 21, 'a'), "bytes at most"},
  });
  CHECK(render("{{ 0" + repeated(" + 1", 2000) + " }}").str() == "2000");
}

TEST_CASE("jinja charges each operation on a large value by its size") {
  const std::string before =
      "{% set s = ' ' * 4000 %}{% set l = [1] * 1000 %}{% set d = {s: 1} %}{% for i in range(900) %}{% set r = ";
  CHECK_NOTHROW(render(before + "s %}{% endfor %}"));
  for (const char* operation :
       {"s ~ s",       "s[1:]",        "s|length", "s|trim",   "s.strip('x ')", "s.split()",
        "s.rsplit()",  "s.isspace()",  "s|upper",  "s|title",  "s|int",         "s.splitlines()",
        "s.find('x')", "s.rfind('x')", "'x' in s", "s == s",   "s|tojson",      "s|e",
        "d[s]",        "s in d",       "{s: 1}",   "l[s]",     "l + l",         "l[1:]",
        "l|list",      "l|sum",        "2 in l",   "l|string", "range(1000)"}) {
    CAPTURE(operation);
    CHECK_THROWS_WITH(render(before + operation + " %}{% endfor %}"), mentions("more than 150000 steps"));
  }
}

TEST_CASE("jinja renders or refuses any damaged template") {
  const std::string source = R"({% macro m(a, b=[1, 2.5e1]) %}{{ a[::-1]|tojson ~ b.0 }}{% endmacro %}{# c -#}
      {%- for k, v in {'é\x41': x}.items() if v is string %}{{ m(k.split('A')) }}{% raw %}{{{% endraw %}{% endfor %})";
  std::mt19937 random(1);
  int rendered = 0;
  for (int trial = 0; trial < 250; ++trial) {
    std::string damaged = source;
    damaged.replace(random() % source.size(), random() % 4, source.substr(random() % source.size(), random() % 4));
    try {
      render(damaged);
      ++rendered;
    } catch (const InputError& error) {
      REQUIRE(std::string(error.what()).starts_with("t:"));
    }
  }
  CHECK(rendered > 10);
}

}  // namespace
}  // namespace fp8train::jinja
