// Files that the build puts into the program.
#pragma once

#include <string_view>

namespace cubby::api {

std::string_view openapi_document();
std::string_view blueprint_schema();
std::string_view mcp_tools();
std::string_view interpreter_install_script();
std::string_view interpreter_server();

}  // namespace cubby::api
