set(document "${PROJECT_SOURCE_DIR}/docs/openapi.json")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${document}")
file(READ "${document}" OPENAPI_DOCUMENT)
configure_file(native/openapi.cpp.in openapi.cpp @ONLY)

cubby_folder(SOURCES json_input.cpp remote.cpp native/api.cpp native/credential_routes.cpp native/file_routes.cpp
                     native/history_routes.cpp native/history_views.cpp native/image_routes.cpp
                     native/job_relay.cpp native/job_routes.cpp
                     native/network_routes.cpp native/network_views.cpp native/project_routes.cpp
                     native/progress.cpp native/request_body.cpp native/requests.cpp native/sandbox_routes.cpp
                     native/service_routes.cpp native/views.cpp
                     "${CMAKE_CURRENT_BINARY_DIR}/openapi.cpp"
             USES base async wire http crypto store gateway isolation snapshot sandbox build engine
             PUBLIC nlohmann_json::nlohmann_json)
