#include "mock/listing.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"

namespace cubby::mock {
namespace {

using Names = std::initializer_list<std::string_view>;

constexpr std::size_t kMaxPage = 1000;
constexpr std::size_t kUsualPage = 100;

// `page_size`, `pageSize` and `page[size]` are the same.
bool is_among(std::string_view name, Names names) {
  std::string plain = to_lower(name);
  std::erase_if(plain, [](char c) { return c < 'a' || c > 'z'; });
  return std::ranges::count(names, plain) > 0;
}

class Query {
 public:
  Query(const Request& request, Validator& validator) : request_(request), validator_(validator) {}

  const Json* parameter(Names names) const {
    const auto found = std::ranges::find_if(request_.operation->parameters, [&](const Json* parameter) {
      return at(*parameter, "in") == "query" && is_among(text_of(at(*parameter, "name")), names);
    });
    return found == request_.operation->parameters.end() ? nullptr : *found;
  }

  // What was given, or else its default.
  std::string text(Names names) const {
    const Json* const known = parameter(names);
    if (known == nullptr) return "";
    const Json* value = find(request_.query, text_of(at(*known, "name")));
    if (value == nullptr) value = Shape(validator_, {&at(*known, "schema")}).keyword("default");
    return value == nullptr || value->is_null() ? "" : bare_text(*value);
  }

  std::optional<std::size_t> number(Names names) const { return parse_number<std::uint32_t>(text(names)); }

 private:
  const Request& request_;
  Validator& validator_;
};

// A parameter with the name of a field asks for that value, or for one of those values.
bool is_asked_for(const Json& object, const Json& query) {
  return std::ranges::all_of(members_of(query), [&](const auto& parameter) {
    const Json* const field = find(object, parameter.first);
    if (field == nullptr || field->is_structured() || parameter.second.is_object() ||
        parameter.second == "all")
      return true;
    return std::ranges::any_of(parameter.second,
                               [&](const Json& value) { return bare_text(value) == bare_text(*field); });
  });
}

struct Page {
  std::size_t first = 0;
  std::size_t last = 0;
  std::size_t size = 0;
  std::size_t total = 0;
  bool has_more = false;
  Json cursor;
};

// NOLINTNEXTLINE(misc-no-recursion): it descends once
void describe(const Page& page, const Shape& shape, Json& into, bool may_descend) {
  for (const std::string& name : shape.properties()) {
    if (into.contains(name)) continue;
    const Shape member = shape.member(name);
    if (is_among(name, {"hasmore", "hasnext", "hasnextpage", "more"})) into[name] = page.has_more;
    if (is_among(name, {"total", "totalcount", "count", "totalitems", "totalresults", "totalelements",
                        "totalsize"}))
      into[name] = page.total;
    if (is_among(name,
                 {"nextcursor", "nextpagetoken", "nexttoken", "cursor", "after", "endcursor", "lastid"}))
      into[name] = page.cursor.is_null() && shape.required().contains(name) && member.types().size() == 1 &&
                           !member.has_flag("nullable")
                       ? ""
                       : page.cursor;
    if (is_among(name, {"next", "previous", "prev", "nextpage", "nexturl"})) into[name] = nullptr;
    if (is_among(name, {"limit", "perpage", "pagesize"})) into[name] = page.size;
    if (is_among(name, {"offset"})) into[name] = page.first;
    if (is_among(name, {"page", "currentpage"})) into[name] = (page.first / page.size) + 1;
    if (is_among(name, {"pages", "totalpages"})) into[name] = (page.total + page.size - 1) / page.size;
    if (may_descend && member.is("object")) describe(page, member, into[name] = Json::object(), false);
  }
}

}  // namespace

std::optional<std::string> list_member_of(const Shape& reply) {
  if (reply.is("array")) return "";
  std::optional<std::string> found;
  for (const std::string& name : reply.properties()) {
    if (!reply.member(name).is("array") ||
        is_among(name, {"errors", "messages", "warnings", "links", "included"}))
      continue;
    if (!found || is_among(name, {"data", "items", "results", "value", "content"})) found = name;
  }
  return found;
}

Json page_of(std::vector<Listed> all, const Request& request, Validator& validator, const Shape& reply) {
  const Query query(request, validator);
  const auto place_of = [&](const std::string& id) {
    const auto found = std::ranges::find(all, id, &Listed::id);
    if (found == all.end()) throw Refusal(400, fmt::format("there is no {} to page from", in_quotes(id)));
    return static_cast<std::size_t>(found - all.begin());
  };
  const std::string after =
      query.text({"startingafter", "after", "cursor", "pagetoken", "nexttoken", "pageafter"});
  const std::string before = query.text({"endingbefore", "before", "pagebefore"});
  std::erase_if(all, [&](const Listed& one) {
    return one.id != after && one.id != before && !is_asked_for(one.object, request.query);
  });

  const Names sizes{"limit", "perpage", "pagesize", "maxresults", "size", "top", "pagelimit"};
  Page page{.size = query.number(sizes).value_or(query.parameter(sizes) != nullptr ? kUsualPage : kMaxPage),
            .total = all.size()};
  page.size = std::clamp<std::size_t>(page.size, 1, kMaxPage);
  const std::size_t number = std::max<std::size_t>(query.number({"page", "pagenumber"}).value_or(1), 1);
  page.first = query.number({"offset", "skip", "pageoffset"}).value_or(0) + ((number - 1) * page.size);
  page.first = std::min(after.empty() ? page.first : place_of(after) + 1, all.size());
  page.last = before.empty() ? std::min(page.first + page.size, all.size()) : place_of(before);
  if (!before.empty()) page.first = page.last - std::min(page.last, page.size);
  page.has_more = before.empty() ? page.last < all.size() : page.first > 0;
  if (page.has_more && page.last > 0) page.cursor = all[page.last - 1].id;

  Json items = Json::array();
  for (std::size_t index = page.first; index < page.last; ++index)
    items.push_back(std::move(all[index].object));
  const std::string member = list_member_of(reply).value_or("");
  if (member.empty()) return items;
  Json envelope{{member, std::move(items)}, {"url", "/" + join(request.match.segments, "/")}};
  describe(page, reply, envelope, true);
  return envelope;
}

}  // namespace cubby::mock
