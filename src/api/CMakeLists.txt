# embed(VARIABLE FILE)
macro(embed variable file)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${file}")
  file(READ "${file}" ${variable})
endmacro()
embed(OPENAPI_DOCUMENT "${PROJECT_SOURCE_DIR}/docs/openapi.json")
embed(BLUEPRINT_SCHEMA "${PROJECT_SOURCE_DIR}/docs/blueprint.schema.json")
embed(MCP_TOOLS "${CMAKE_CURRENT_SOURCE_DIR}/mcp/tools.json")
embed(INTERPRETER_INSTALL "${CMAKE_CURRENT_SOURCE_DIR}/e2b/interpreter/install.sh")
embed(INTERPRETER_SERVER "${CMAKE_CURRENT_SOURCE_DIR}/e2b/interpreter/server.py")
configure_file(embedded.cpp.in embedded.cpp @ONLY)

cubby_folder(SOURCES call.cpp callers.cpp dispatcher.cpp errands.cpp json_input.cpp remote.cpp status.cpp
                     e2b/api.cpp e2b/build_routes.cpp e2b/file_routes.cpp e2b/filesystem_routes.cpp e2b/interpreter.cpp
                     e2b/loan.cpp e2b/network.cpp e2b/ports.cpp e2b/process_routes.cpp e2b/report_routes.cpp e2b/rpc.cpp
                     e2b/sandbox_routes.cpp e2b/secret_routes.cpp e2b/template_routes.cpp e2b/tokens.cpp
                     e2b/volume_routes.cpp
                     mcp/file_tools.cpp mcp/history_tools.cpp mcp/job_tools.cpp mcp/over_http.cpp mcp/protocol.cpp
                     mcp/environment_tools.cpp mcp/project_blueprint.cpp mcp/sandbox_tools.cpp
                     native/blueprint_routes.cpp native/environment_routes.cpp native/environment_views.cpp
                     native/agent_routes.cpp native/api.cpp native/bucket_routes.cpp native/credential_routes.cpp native/file_routes.cpp
                     native/history_routes.cpp native/history_views.cpp native/image_routes.cpp
                     native/job_relay.cpp native/job_routes.cpp native/metrics.cpp
                     native/network_routes.cpp native/network_views.cpp native/project_routes.cpp
                     native/progress.cpp native/request_body.cpp native/requests.cpp native/sandbox_routes.cpp
                     native/har.cpp native/replay_routes.cpp native/replay_views.cpp
                     native/service_routes.cpp native/sleep_routes.cpp native/state_routes.cpp native/views.cpp
                     "${CMAKE_CURRENT_BINARY_DIR}/embedded.cpp"
             USES base async document wire http crypto store guest replay image gateway mock isolation snapshot sandbox build
                  blueprint engine bucket fleet
             PUBLIC nlohmann_json::nlohmann_json
             PRIVATE z)
